"""Builds what one period is trained on and scored with. It needs the writer lock."""

import logging
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.config.schema import Config
from basketry.jobs.backtest.known_lines import drop_later_additions, read_known_lines
from basketry.jobs.backtest.periods import Period
from basketry.jobs.curation.baskets import group_into_baskets
from basketry.jobs.curation.frames import CuratedFrames, build_curated_frames
from basketry.jobs.curation.histories import collect_trips
from basketry.jobs.inference.snapshot import is_within_dates
from basketry.jobs.runtime.storage import Storage
from basketry.ml.data.customer_histories import CustomerHistories
from basketry.ml.data.dataset import UNIX_EPOCH, Dataset, create_split_strategy
from basketry.ml.data.rule_loader import load_rules
from basketry.ml.models.ids import parse_id
from basketry.ml.models.recent_sales import DAILY_SALES_SCHEMA
from basketry.ml.models.rules import Rules
from basketry.workspace.manifest import BACKTEST_DIRECTORY, StageRecord, Workspace
from basketry.workspace.metadata import IngestMetadata

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PeriodData:
    """The training data of a period, and the sales and rules of its nights. It needs no Spark."""

    period: Period
    dataset: Dataset
    """The curated lines before the period. Its files are in `BACKTEST_DIRECTORY`."""
    daily_sales: pa.Table
    """Of `DAILY_SALES_SCHEMA`, up to the end of the period."""
    constant_rules: Rules
    """The rules that are the same on every night."""
    sold_within_days: int

    def build_rules(self, night: date) -> Rules:
        """Returns the rules at the end of the day `night`."""
        if not self.sold_within_days:
            return self.constant_rules
        last_day, day = (night - UNIX_EPOCH).days, pc.field("day")
        sales = self.daily_sales.filter(
            (day > last_day - self.sold_within_days) & (day <= last_day)
        )
        product_ids = self.dataset.catalogue["product_id"]
        sold_ids = product_ids.filter(pc.is_in(product_ids, pc.unique(sales["product_id"])))
        return replace(self.constant_rules, sold_lately=sold_ids.to_pylist())

    @cached_property
    def products(self) -> pa.Table:
        """`product_id`, `decile`, and `training_baskets`: its baskets before the period."""
        totals = self.dataset.daily_sales.group_by("product_id").aggregate([("baskets", "sum")])
        products = self.dataset.catalogue.select(["product_id", "decile"])
        counts = totals["baskets_sum"].take(
            pc.index_in(products["product_id"], totals["product_id"])
        )
        return products.append_column("training_baskets", counts.fill_null(0))


def build_period_data(
    storage: Storage, config: Config, period: Period
) -> tuple[PeriodData, DataFrame]:
    """Curates the lines before `period`. Also returns all baskets up to its end, checkpointed."""
    record = storage.workspace.require_record(IngestMetadata)
    lines = read_known_lines(storage, record, period)
    trips = storage.checkpoint_frame(
        group_into_baskets(drop_later_additions(lines, period), config)
    )
    is_earlier = is_within_dates(None, period.start - timedelta(1))
    trading_days = [day for day in record.metadata.trading_days if day < period.start]
    frames = build_curated_frames(
        storage, lines.where(is_earlier), trips.where(is_earlier), trading_days, config
    )
    dataset = _write_dataset(storage, frames, record.table_versions["transactions"])
    period_sales = (
        trips.where(~is_earlier)
        .select(
            F.unix_date(F.to_date("timestamp")).alias("day"),
            F.explode("products").alias("product_id"),
        )
        .groupBy("day", "product_id")
        .agg(F.count("*").alias("baskets"))
        .toArrow()
        .cast(DAILY_SALES_SCHEMA)
        .sort_by([("day", "ascending"), ("product_id", "ascending")])
    )
    daily_sales = pa.concat_tables([dataset.daily_sales, period_sales])
    rules = _load_constant_rules(config, dataset.catalogue)
    return PeriodData(period, dataset, daily_sales, rules, config.rules.sold_within_days), trips


def _write_dataset(storage: Storage, frames: CuratedFrames, transactions_version: int) -> Dataset:
    workspace = storage.workspace
    catalogue = frames.products.toArrow().sort_by("product_index")
    storage.write_parquet(f"{BACKTEST_DIRECTORY}/baskets", frames.shards, "split")
    train_files, validation_files, test_files = (
        _list_files(workspace, f"baskets/split={split}")
        for split in ("train", "validation", "test")
    )
    histories = None
    if frames.history_trips:
        trips, holdout, shard_count = frames.history_trips
        rows = collect_trips(trips, holdout.last_date, shard_count).withColumn(
            "split", F.lit("all")
        )
        storage.write_parquet(f"{BACKTEST_DIRECTORY}/histories", rows, "split")
        files = _list_files(workspace, "histories/split=all")
        histories = CustomerHistories(files, catalogue, create_split_strategy(holdout))
    record = StageRecord({}, "", frames.build_metadata(transactions_version))
    return Dataset(record, catalogue, train_files, validation_files, test_files, histories)


def _list_files(workspace: Workspace, directory: str) -> list[str]:
    filesystem, path = workspace.resolve_path(f"{BACKTEST_DIRECTORY}/{directory}")
    names = sorted(file.rpartition("/")[2] for file in filesystem.find(path))
    prefix = f"{workspace.location}/{BACKTEST_DIRECTORY}/{directory}"
    return [f"{prefix}/{name}" for name in names if name.endswith(".parquet")]


def _load_constant_rules(config: Config, catalogue: pa.Table) -> Rules:
    """Takes the blocked categories' products from `catalogue`, and omits current availability."""
    blocked_ids = list(config.rules.blocked_products)
    for category in config.rules.blocked_categories:
        name = (parse_id(category) or category).lower()
        products = catalogue.filter(pc.utf8_lower(pc.field("category")) == name)
        blocked_ids += products["product_id"].to_pylist()
        if not len(products):
            message = 'No earlier product has the category "%s" (rules.blocked_categories).'
            logger.warning(message, category)
    settings = config.rules.model_copy(
        update={"blocked_products": blocked_ids, "blocked_categories": [], "sold_within_days": 0}
    )
    return load_rules(config.model_copy(update={"rules": settings, "availability": None}))
