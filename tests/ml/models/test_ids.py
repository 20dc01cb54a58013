"""Every interface normalizes ids as ingestion does."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from basketry.ml.models.ids import NULL_MARKERS, ProductIdResolver, parse_id_values, parse_ids
from basketry.ml.models.input_frames import convert_basket_frame, convert_history_frame

SPELLINGS = [17850, 17850.0, np.float32(17850), "17850.0", " 17850\xa0", Decimal("17850.00")]


@given(
    st.lists(st.text("aAnNtTul017.,-_/ \n\xa0e\u0301") | st.none())
    | st.lists(st.floats())
    | st.lists(st.integers(-(2**63), 2**63 - 1))
    | st.lists(st.booleans())
)
def test_scalars_are_parsed_like_a_column(values):
    assert parse_id_values(values) == parse_ids(pa.array(values)).to_pylist()


def test_null_markers_are_missing_values():
    markers = [*NULL_MARKERS, *map(str.upper, NULL_MARKERS), "nan", "NaN", "NaT"]
    assert parse_id_values([*markers, "Nan"]) == [None] * len(markers) + ["Nan"]


def test_basket_frame_is_normalized():
    frame = pd.DataFrame(
        {
            "products": [SPELLINGS, ["cafe\u0301", "007", pd.NA]],
            "history": [None, np.array([7.0, np.nan])],
            "product": [" A1 ", "1.50"],
            "store_id": [12.0, np.nan],
            "weekday": ["Monday", 7],
            "price": ["1.50", 2.0],
            "is_online": [True, False],
        }
    )
    assert convert_basket_frame(frame, None).to_pydict() == {
        "products": [["17850"] * len(SPELLINGS), ["caf\xe9", "007", None]],
        "history": [None, ["7", None]],
        "product": ["A1", "1.50"],
        "store_id": ["12", None],
        "weekday": ["1", "7"],
        "price": ["1.5", "2"],
        "is_online": ["true", "false"],
    }


def test_history_frame_is_normalized():
    frame = pd.DataFrame({"baskets": [[SPELLINGS, [], [" A1 "]]], "store_id": ["12.0 "]})
    (row,) = convert_history_frame(frame, None).to_pylist()
    assert (row["baskets"], row["store_id"]) == ([["17850"] * len(SPELLINGS), [], ["A1"]], "12")


def test_resolver_uses_aliases_then_exact_then_unique_case_insensitive_matches():
    resolver = ProductIdResolver(["A1", "XY", "xy"], {"xY": "xy"})
    ids = pa.array(["a1", "XY", "xy", "xY", "Xy", "other", None])
    assert resolver.resolve_ids(ids).to_pylist() == ["A1", "XY", "xy", "xy", "Xy", "other", None]
    assert resolver.list_case_variants() == ["XY", "xy"]


def test_readers_and_availability_ingestion_do_not_import_torch():
    script = (
        "import sys; sys.modules.update(torch=None)\n"
        "import basketry.jobs.readers.labels, basketry.jobs.ingestion.availability"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
