"""Predictions of a champion for one basket, product or customer, without Spark.

Each function takes `load_champion_files`, which `prefetch_champion_files` returns, and `k`, the
number of products to return, which defaults to `score.k`. The current rules and sales apply.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.ml.completion.related import RELATED_PRODUCTS_FILE, rank_related_products
from basketry.ml.data.nightly_inputs import refresh_model_files
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.models.ids import parse_id
from basketry.ml.models.next_basket_model import NextBasketModel
from basketry.ml.models.serialization import deserialize_table
from basketry.ml.next_basket.reasons import format_reason, summarize_purchases
from basketry.options import NextBasketKind
from basketry.prediction.customer_history import build_customer_history
from basketry.prediction.model_prefetch import ModelFilesLoader
from basketry.prediction.product_search import ProductSearch
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import CurateMetadata, IngestMetadata


@dataclass(frozen=True)
class ScoredProduct:
    """A recommended product. The field names, here and in subclasses, are keys of `--json`."""

    product_id: str
    name: str | None
    score: float


@dataclass(frozen=True)
class CompletionProduct(ScoredProduct):
    """A product to add to a basket."""

    because_of: str | None
    """The id of the basket's product with the largest attribution."""


@dataclass(frozen=True)
class NextBasketProduct(ScoredProduct):
    """A product of a customer's predicted next basket."""

    is_repeat: bool
    reason: str


@dataclass(frozen=True)
class BasketCompletion:
    """The recommendations for one basket."""

    basket_labels: dict[str, str]
    """The display label of each product of the basket, by id, in query order."""
    query_errors: dict[str, str]
    """An error message for each query that did not match exactly one product."""
    products: list[CompletionProduct]


@dataclass(frozen=True)
class RelatedProducts:
    """The substitutes and complements of one product."""

    product_id: str
    name: str | None
    label: str
    substitutes: list[ScoredProduct]
    complements: list[ScoredProduct]


@dataclass(frozen=True)
class NextBasketPrediction:
    """The predicted next basket of one customer."""

    customer_id: str
    is_guest: bool
    trip_count: int
    """The number of trips that the model read. It is 0 for a guest id or an unknown customer."""
    products: list[NextBasketProduct]


def complete_basket(
    config: Config,
    load_champion_files: ModelFilesLoader,
    product_queries: Sequence[str],
    k: int | None = None,
    store_id: str | None = None,
    discovery: float = 0,
) -> BasketCompletion:
    """Returns the top `k` products to add to the basket of `product_queries` (ids or names).

    `store_id` sets the store covariate and the availability filter. `discovery`, in [0, 1], shifts
    the ranking towards rare products.
    """
    if not 0 <= discovery <= 1:
        raise BasketryError(f"--discovery must be from 0 to 1, not {discovery:g}.")
    k = _resolve_k(config, k)
    model = CompletionModel.from_files(refresh_model_files(config, load_champion_files()))
    search = ProductSearch(model.vocabulary)
    basket, query_errors = search.resolve_products(product_queries)
    inputs = {
        "products": pa.array([basket], pa.list_(pa.string())),
        "store_id": pa.array([parse_id(store_id)], pa.string()),
    }
    (prediction,) = model.predict_table(pa.table(inputs), k, discovery).to_pylist()
    return BasketCompletion(
        basket_labels={product_id: search.format_label(product_id) for product_id in basket},
        query_errors=query_errors,
        products=[
            CompletionProduct(product_id, search.get_name(product_id), score, because_of)
            for product_id, score, because_of in zip(*prediction.values(), strict=True)
        ],
    )


def find_related_products(
    config: Config, load_champion_files: ModelFilesLoader, product_query: str, k: int | None = None
) -> RelatedProducts:
    """Returns up to `k` substitutes and `k` complements of `product_query` (an id or a name)."""
    k = _resolve_k(config, k)
    files = refresh_model_files(config, load_champion_files())
    model = CompletionModel.from_files(files)
    search = ProductSearch(model.vocabulary)
    product_ids, query_errors = search.resolve_products([product_query])
    if not product_ids:
        raise BasketryError(query_errors[product_query])
    product_index = int(model.vocabulary.encode_product_ids(pa.array(product_ids)))
    all_pairs = deserialize_table(files[RELATED_PRODUCTS_FILE])
    pairs = all_pairs.filter(pc.field("product") == product_index)
    ranked_pairs = rank_related_products(pairs, model.vocabulary.ids, model.product_filter, k)
    by_relation: dict[str, list[ScoredProduct]] = {"substitute": [], "complement": []}
    for row in ranked_pairs.to_pylist():
        related_id = row["related_id"]
        by_relation[row["relation"]].append(
            ScoredProduct(related_id, search.get_name(related_id), row["score"])
        )
    (product_id,) = product_ids
    return RelatedProducts(
        product_id=product_id,
        name=search.get_name(product_id),
        label=search.format_label(product_id),
        substitutes=by_relation["substitute"],
        complements=by_relation["complement"],
    )


def predict_next_basket(
    config: Config,
    load_champion_files: ModelFilesLoader,
    customer_id: str,
    k: int | None = None,
    kind: NextBasketKind | None = None,
) -> NextBasketPrediction:
    """Returns the top `k` products of the customer's next basket. `kind` overrides `score.kind`.

    The prediction is as of the last date in the data, so it equals that date's `next_baskets` rows.
    """
    k = _resolve_k(config, k)
    model = NextBasketModel.from_files(refresh_model_files(config, load_champion_files()))
    customer_id = parse_id(customer_id) or customer_id
    workspace, has_dates = Workspace(config), config.has_column("timestamp")
    ingest_record = workspace.require_record(IngestMetadata)
    version = ingest_record.table_versions["transactions"]
    lines = delta_tables.read_table(workspace, "transactions", version, customer_id=customer_id)
    curate_record = workspace.get_record(CurateMetadata)
    detected_guest_ids = curate_record.metadata.guest_ids if curate_record else []
    is_guest = customer_id in config.curate.guests or customer_id in detected_guest_ids
    as_of = ingest_record.metadata.trading_days[-1] if has_dates else None
    history = build_customer_history(lines[:0] if is_guest else lines, as_of)

    (prediction,) = model.predict_table(pa.table(history), k, kind or config.score.kind).to_pylist()
    has_intervals = has_dates or config.has_column("days_since_previous")
    (summaries,) = summarize_purchases(history, has_intervals).to_pylist()
    summaries_by_product = {summary["product_id"]: summary for summary in summaries}
    search = ProductSearch(model.vocabulary)
    products = [
        NextBasketProduct(
            product_id=product_id,
            name=search.get_name(product_id),
            score=score,
            is_repeat=product_id in summaries_by_product,
            reason=format_reason(summaries_by_product.get(product_id)),
        )
        for product_id, score in zip(prediction["products"], prediction["scores"], strict=True)
    ]
    return NextBasketPrediction(customer_id, is_guest, len(history["days"][0]), products)


def _resolve_k(config: Config, k: int | None) -> int:
    if k is not None and k < 1:
        raise BasketryError(f"-k must be at least 1, not {k}.")
    return k or config.score.k
