"""The metadata that each stage publishes with its table versions, in `published.json`.

Aliases are the stored keys of format 1. Changing one needs a migration.
"""

import json
from datetime import date
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, RootModel, field_serializer, field_validator

from basketry.config.section import OMIT_IF_UNSET

type StageName = Literal[
    "ingest", "availability", "curate", "examples", "score", "monitor", "forget", "backtest"
]

UNDATED = ""
"""The key in `IngestMetadata.lines_per_day` for purchases without a timestamp."""


class StoredModel(BaseModel):
    """A model that is constructed by field name and serialized by alias."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, defer_build=True)


class StageMetadata(StoredModel):
    """Base class of the stages' metadata. `stage` is the stage's key in `published.json`."""

    stage: ClassVar[StageName]


class FileState(StoredModel):
    """The state of an export path when ingestion last inspected it."""

    change_token: Annotated[str, Field(alias="stamp")]
    digest: str
    byte_count: Annotated[int, Field(alias="size")]
    source_file: Annotated[str, Field(alias="source")]
    """The `source_file` of its rows: its first name, with a number if that name was in use."""
    has_final_newline: Annotated[bool | None, Field(exclude_if=lambda value: value is None)] = None
    """None unless the file is delimited text."""


class FileVersion(StoredModel):
    """One version of a file's contents that was ingested."""

    source_file: Annotated[str, Field(alias="source")]
    source_id: int
    """Increases with each ingested file, so that the later of two files can take precedence."""


class FilterHistory(StoredModel):
    """One column of `keep_lines_if`, and the values that it dropped when it was first applied."""

    kept_values: list[str]
    dropped_values: list[str]


class BasketSizeCounts(StoredModel):
    """A number of baskets with a sale, and how many of them have several products."""

    total: int = 0
    multi_product: int = 0

    def __add__(self, other: BasketSizeCounts) -> BasketSizeCounts:
        return BasketSizeCounts(
            total=self.total + other.total, multi_product=self.multi_product + other.multi_product
        )


class PartitionState(StoredModel):
    """The ingested version of a database's baskets of one cursor date."""

    digest: str
    row_count: int
    source_id: int


class FileManifest(StoredModel):
    """The files of one config section that have been ingested."""

    settings_digest: Annotated[str, Field(alias="mapping")] = ""
    """Digest of the settings that the files were parsed with."""
    files: dict[str, FileState] = Field(default_factory=dict)
    """By export name."""
    versions: dict[str, FileVersion] = Field(default_factory=dict)
    """By content digest."""
    last_source_id: Annotated[int, Field(alias="last_id")] = 0
    format_evidence: Annotated[dict[str, int], Field(alias="conventions")] = Field(
        default_factory=dict
    )
    """Accumulated `ConventionEvidence` flags for the date order and the decimal mark."""
    cursor: Annotated[date | None, OMIT_IF_UNSET] = None
    """The latest cursor date that has been read from the section's database."""
    partitions: Annotated[dict[str, PartitionState], OMIT_IF_UNSET] = {}
    """By partition name. Empty unless the section has read a database."""
    filter_history: Annotated[dict[str, FilterHistory], OMIT_IF_UNSET] = {}
    """By column."""
    lookup_token: Annotated[str, OMIT_IF_UNSET] = ""
    """Digest of the change tokens of the side tables' files."""
    lookup_usage_file: Annotated[str, OMIT_IF_UNSET] = ""
    """The workspace's file that records which entries of the side tables each file has used."""


class IngestMetadata(StageMetadata):
    """The state that incremental ingestion keeps between runs."""

    stage: ClassVar[StageName] = "ingest"

    transaction_manifest: Annotated[FileManifest, Field(alias="lines")] = Field(
        default_factory=FileManifest
    )
    order_manifest: Annotated[FileManifest, Field(alias="orders")] = Field(
        default_factory=FileManifest
    )
    return_manifest: Annotated[FileManifest | None, OMIT_IF_UNSET] = None
    """None without `[returns]`."""
    basket_sizes: Annotated[BasketSizeCounts | None, OMIT_IF_UNSET] = None
    """Summed over the batches since the stored lines were last validated together."""
    lines_per_day: dict[str, int] = Field(default_factory=dict)
    """Purchase lines by ISO date, or under `UNDATED`."""
    revision: str = ""
    """Changes when the rows do, but not when they are only compacted or restored."""
    last_batch_source_ids: Annotated[list[int], Field(alias="last_batch")] = Field(
        default_factory=list
    )
    """The files of the last batch that contained a purchase."""
    last_batch_date: Annotated[date | None, Field(alias="last_batch_day")] = None
    """The date on which that batch was ingested."""
    rules_version: Annotated[int, Field(exclude_if=lambda version: version == 1)] = 1
    """The version of the validation rules that the stored lines were last validated with."""
    product_aliases: Annotated[dict[str, str], OMIT_IF_UNSET] = {}
    """Maps each product id that is another letter case of a stored id to that id."""

    @property
    def purchase_count(self) -> int:
        """The number of rows in `transactions`."""
        return sum(self.lines_per_day.values())

    @property
    def trading_days(self) -> list[date]:
        """The dates with a purchase, in ascending order. Empty for data without timestamps."""
        return sorted(date.fromisoformat(day) for day in self.lines_per_day if day != UNDATED)

    @property
    def last_date(self) -> date | None:
        """The last trading day, or None for data without timestamps."""
        return max(self.trading_days, default=None)


class AvailabilityMetadata(StageMetadata):
    """Describes the files of the `availability` table."""

    stage: ClassVar[StageName] = "availability"

    ends_with_line_break: Annotated[bool, OMIT_IF_UNSET] = False
    """Whether every accepted text file ended with a line break. False if that is unknown."""


class Holdout(StoredModel):
    """Defines the validation and test splits: by `test_share` for a hash split, else by date."""

    model_config = ConfigDict(frozen=True)

    test_share: float | None
    validation_start: Annotated[date | None, Field(alias="validation_from")]
    test_start: Annotated[date | None, Field(alias="test_from")]
    last_date: Annotated[date | None, Field(alias="last_day")]
    """The last trading day, or None for data without timestamps."""

    def to_tag(self) -> str:
        """Returns the JSON text that a model version stores in its `holdout` tag."""
        return json.dumps(self.model_dump(mode="json"))

    @classmethod
    def from_tag(cls, tag: str) -> Self:
        """Parses the `holdout` tag of a model version."""
        return cls.model_validate_json(tag)


class CurateMetadata(StageMetadata):
    """Describes the `products`, `baskets` and `histories` tables."""

    stage: ClassVar[StageName] = "curate"

    basket_counts: Annotated[dict[str, int], Field(alias="baskets")]
    """Whole baskets by split. An empty split has no key."""
    training_row_count: Annotated[int, Field(alias="training_rows")]
    added_copy_count: Annotated[int, Field(alias="copies_added")]
    """The copies that upsampling adds to the training rows."""
    split_description: Annotated[str, Field(alias="split")]
    """For display only. `holdout` defines the split."""
    transactions_version: int
    """The Delta version of `transactions` that the tables were built from."""
    holdout: Holdout
    history_holdout: Annotated[Holdout | None, Field(alias="histories")]
    """The split of `histories`, or None if there are no histories to train on."""
    guest_ids: Annotated[list[str], Field(alias="guests")]
    """Customer ids that several people share."""
    dataset_id: Annotated[str, Field(alias="id")]
    """Random, so it also differs between workspaces that share an MLflow server."""


class TaskExamplesMetadata(StoredModel):
    """Describes one task's partition of `task_examples`."""

    dataset_id: Annotated[str, Field(alias="id")]
    """Digest of the label files, the task's settings and the source tables."""
    classes: list[str]
    class_rates: Annotated[list[float], Field(alias="rates")]
    """The share of each class before downsampling, or as the task's `base_rate` gives it."""
    label_count: Annotated[int, Field(alias="labels")]
    """The labels that match a basket, before downsampling."""
    first_date: date | None
    """The earliest label date, or None for undated labels, which is stored as an empty string."""

    @field_validator("first_date", mode="before")
    @classmethod
    def _parse_first_date(cls, value: object) -> object:
        return value or None

    @field_serializer("first_date")
    def _serialize_first_date(self, value: date | None) -> str:
        return value.isoformat() if value else ""


class ExamplesMetadata(RootModel[dict[str, TaskExamplesMetadata]], StageMetadata):
    """Describes `task_examples`. `root` maps each task's name to its metadata."""

    stage: ClassVar[StageName] = "examples"

    def get_task(self, name: str) -> TaskExamplesMetadata | None:
        """Returns the metadata of task `name`, or None if it has no examples yet."""
        return self.root.get(name)


class DaySummary(StoredModel):
    """Identifies the purchase lines of one date."""

    line_count: int
    checksum: int
    """Depends on the basket, product and customer of each line, and not on their order."""


class ModelCoverage(StoredModel):
    """What one model has scored."""

    fingerprint: str = ""
    """Identifies the champion, rules and settings of its rows of the latest date."""
    pending_dates: list[date] = Field(default_factory=list)
    """The dates on which baskets changed in runs in which the model failed."""


class ScoringCoverage(StoredModel):
    """The state of `transactions` that the table `scored_baskets` reflects."""

    revision: str = ""
    """The `IngestMetadata.revision` of the last run that compared all dates."""
    first_date: date
    """Earlier baskets are not tracked, since retention would delete their predictions."""
    last_full_day: date | None = None
    """The last trading day that was not partial. None for data without timestamps."""
    days: dict[date, DaySummary] = Field(default_factory=dict)
    """The dates from `first_date` on, at `revision`. Empty for data without timestamps."""
    models: dict[str, ModelCoverage] = Field(default_factory=dict)
    """By model name."""


class ScoreMetadata(StageMetadata):
    """Describes the last scoring run."""

    stage: ClassVar[StageName] = "score"

    score_date: date
    latest_date: Annotated[date, Field(alias="latest")]
    """The latest date that has been scored. It is later than `score_date` after a backfill."""
    embedded_model_id: Annotated[str | None, Field(alias="embedded")]
    """The version number and run id of the model in the embedding tables."""
    min_catalogue_size: Annotated[int, Field(alias="products")]
    """The fewest products that the business rules allow in any store on `score_date`."""
    has_next_baskets: Annotated[bool, Field(alias="foretold")]
    errors: Annotated[list[str], Field(alias="failed")]
    """One message for each model that could not be scored."""
    coverage: Annotated[ScoringCoverage | None, OMIT_IF_UNSET] = None
    """None if the last run did not write `scored_baskets`, as in earlier releases."""


class MonitorMetadata(StageMetadata):
    """The retraining alarm of the latest monitored date."""

    stage: ClassVar[StageName] = "monitor"

    retrain_reason: Annotated[str | None, Field(alias="retrain")]
    """The thresholds that were exceeded, or None if no retraining is due."""
    score_date: date
    line_counts: Annotated[dict[date, int], OMIT_IF_UNSET] = {}
    """The purchase lines that each recent date had when it was measured."""


class ModelBacktest(StoredModel):
    """The state of one model's rows in `backtest_queries` and `backtest_lists`."""

    fingerprint: str
    """Identifies the data, the settings and the periods."""
    period_count: int
    finished_count: int = 0
    """The number of published periods. They are processed oldest first."""
    settings: dict[str, str] = {}
    """The hyperparameters that the first period selected, by method."""


class BacktestMetadata(StageMetadata):
    """Describes `backtests`, `backtest_queries` and `backtest_lists`."""

    stage: ClassVar[StageName] = "backtest"

    models: dict[str, ModelBacktest] = {}
    """By model name."""


class ForgetMetadata(StageMetadata):
    """Describes the suppression list in the `forgotten` table."""

    stage: ClassVar[StageName] = "forget"

    salt: str
    """The salt of the digests in the table."""
    request_count: Annotated[int, Field(alias="requests")]
    """The requests that removed data. A training run restarts if it changes."""
