"""Reading a `--compare` file, and matching its lists to queries."""

import io
from datetime import date

import pandas as pd
import pytest

from basketry.errors import BasketryError
from basketry.jobs.backtest.comparison import match_lists_to_queries
from basketry.jobs.readers.compared_lists import read_compared_lists
from basketry.ml.models.ids import ProductIdResolver
from tests.jobs.backtest.helpers import build_queries, build_query

QUERIES = build_queries(
    build_query("q1", "x", customer_id="007", score_date=date(2024, 3, 2), products=["a", "b"]),
    build_query("q2", "x", customer_id="7", score_date=date(2024, 3, 2), products=["c"]),
)


def match_file(path):
    compared = read_compared_lists(str(path), ProductIdResolver(["a", "b", "c", "d", "e"]))
    lists = {}
    for row in match_lists_to_queries(compared, QUERIES).sort_by("rank").to_pylist():
        lists.setdefault(row["query_id"], []).append(row["product_id"])
        assert row["rank"] == len(lists[row["query_id"]])
    return lists


@pytest.fixture
def match_lines(tmp_path):
    def write_and_match(*lines):
        (tmp_path / "lists.csv").write_text("\n".join(lines) + "\n")
        return match_file(tmp_path / "lists.csv")

    return write_and_match


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet"])
def test_ids_keep_leading_zeros_and_get_the_stored_case(tmp_path, extension):
    text = "Customer ID,Product ID,Rank\n007,01,1\n007,A,0\n7,b,1\n"
    frame = pd.read_csv(io.StringIO(text), dtype={"Customer ID": str})
    path = tmp_path / f"lists.{extension}"
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[extension](
        path, index=False
    )
    assert match_file(path) == {"q1": ["a", "01"], "q2": ["b"]}


def test_latest_list_before_the_trip_applies(match_lines):
    lines = ["007,a,1,2024-03-01,false", "007,b,1,2024-03-02,false", "007,c,1,2024-03-03,false"]
    lines += ["7,a,1,2024-03-02,true"]
    header = "customer_id,product_id,rank,score_date,has_lookahead"
    assert match_lines(header, *lines) == {"q1": ["b"]}


def test_scores_with_a_decimal_comma_rank_in_descending_order(match_lines):
    lines = ["query_id;product_id;score", "q2;a;0,5", "q2;b;1,250", "q2;c;2"]
    assert match_lines(*lines) == {"q2": ["c", "b", "a"]}


def test_list_is_truncated_to_ten_products(match_lines):
    lines = [f"q1,p{rank},{rank}" for rank in range(12)]
    assert match_lines("query_id,product_id,rank", *lines)["q1"] == [
        f"p{rank}" for rank in range(10)
    ]


def test_item_to_item_scores_are_summed_without_the_baskets_products(match_lines):
    lines = ["product_id,related_id,score", "a,b,9", "a,c,3", "a,d,2", "b,d,2", "e,a,1"]
    assert match_lines(*lines) == {"q1": ["d", "c"]}


def test_item_to_item_ranks_are_summed_as_reciprocals(match_lines):
    lines = ["product_id,related_id,rank", "a,c,1", "a,d,2", "b,e,1", "b,d,3", "b,c,4"]
    assert match_lines(*lines) == {"q1": ["c", "e", "d"]}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["customer_id,product_id", "7,a"], "rank or score.* has customer_id, product_id"),
        (["shopper,sku,rank", "7,a,1"], "needs the columns product_id"),
        (["customer_id,product_id,rank"], "has no rows"),
        (["customer_id,product_id,rank", "7,,1"], 'line 2, has no "product_id"'),
        (["customer_id,product_id,rank", "7,a,first"], 'line 2, has no readable "rank"'),
        (["customer_id,product_id,rank", "7,4.7102E+12,1"], "has lost digits"),
        (["customer_id,product_id,rank", "7,a,1", "7,a,2"], "several ranks or scores"),
        (["customer_id,product_id,rank,score_date", "7,a,1,01/03/2024"], "YYYY-MM-DD"),
    ],
)
def test_invalid_file_is_an_error(match_lines, lines, message):
    with pytest.raises(BasketryError, match=message):
        match_lines(*lines)


def test_missing_file_is_an_error(tmp_path):
    with pytest.raises(BasketryError, match="there is no such file"):
        match_file(tmp_path / "absent.csv")
