"""The interface through which the scoring stage runs each model family."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from mlflow.entities.model_registry import ModelVersion
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.expectations.runner import Check
from basketry.jobs.inference.basket_plan import BasketPlan, BasketSelection, plan_baskets
from basketry.jobs.inference.prediction_tables import LOOKAHEAD_COLUMN, has_lookahead
from basketry.jobs.inference.snapshot import ScoringSnapshot
from basketry.ml.data.nightly_inputs import refresh_model_files
from basketry.ml.data.rule_loader import compute_rules_fingerprint
from basketry.ml.model_spec import SERVING_WEIGHTS
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.models.rules import Rules
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.rule_copies import get_model_id
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import ModelCoverage, ScoreMetadata
from basketry.workspace.trading_days import find_last_full_day


@dataclass(frozen=True)
class Champion:
    """A model version that is resolved once, so that a promotion cannot change it during a run."""

    registry: ModelRegistry
    version: ModelVersion

    @property
    def version_number(self) -> int:
        """The value of the `model_version` column."""
        return int(self.version.version)

    @property
    def model_id(self) -> str:
        """Identifies the served weights. A copy with new rules or sales has the same id."""
        return get_model_id(self.version)

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The files of the serving weights, by name."""
        return self.registry.download_files(self.version, SERVING_WEIGHTS)

    def add_version_columns(self, rows: DataFrame) -> DataFrame:
        """Appends `model_version` and LOOKAHEAD_COLUMN to `rows`, which have a `score_date`."""
        return rows.withColumns(
            {
                "model_version": F.lit(self.version_number),
                LOOKAHEAD_COLUMN: has_lookahead(self.version),
            }
        )


@dataclass(frozen=True)
class ScoringContext:
    """What the scorers of one run share."""

    snapshot: ScoringSnapshot
    rules: Rules
    base_champion: Champion | None
    """The basket-completion champion, which defines the catalogue."""
    previous_record: StageRecord[ScoreMetadata] | None
    is_catch_up: bool
    """Whether the run has no explicit date, and so covers every new or changed basket."""

    @property
    def previous_metadata(self) -> ScoreMetadata | None:
        """The metadata of the last run, if there was one."""
        return self.previous_record.metadata if self.previous_record else None

    @cached_property
    def plan(self) -> BasketPlan:
        """The baskets that are new, changed or removed. The first access starts Spark."""
        return plan_baskets(self.snapshot, self.previous_record, self.is_catch_up)

    @cached_property
    def customer_snapshots(self) -> list[ScoringSnapshot]:
        """The dates as of which customers are scored, in ascending order.

        If the score date is a partial day, they include the full day before it, unless that is
        unchanged. Otherwise no prediction would ever be made from the end of a full day.
        """
        full_day = find_last_full_day(self.snapshot.ingest_record.metadata)
        if not self.is_catch_up or not full_day or full_day == self.snapshot.score_date:
            return [self.snapshot]
        if full_day not in self.plan.changed_dates:
            return [self.snapshot]
        return [replace(self.snapshot, score_date=full_day), self.snapshot]

    @cached_property
    def settings_fingerprint(self) -> str:
        """Identifies the rules and the config sections that affect every model's predictions."""
        config = self.snapshot.config
        digests = [config.score.compute_digest(), config.curate.compute_digest()]
        return " ".join([compute_rules_fingerprint(self.rules), *digests])

    def load_model_files(
        self, champion: Champion, first_query_date: date | None = None
    ) -> dict[str, bytes]:
        """Returns the files of `champion` with the rules and the sales of the score date.

        The sales also cover the weeks before `first_query_date`, the earliest date to be scored.
        """
        config, score_date = self.snapshot.config, self.snapshot.score_date
        return refresh_model_files(config, champion.files, score_date, first_query_date, self.rules)

    @cached_property
    def base_model(self) -> CompletionModel:
        """The model of `base_champion`, which must exist, with the rules of the score date."""
        assert self.base_champion
        return CompletionModel.from_files(self.load_model_files(self.base_champion))

    @cached_property
    def min_catalogue_size(self) -> int:
        """The number of products that the rules allow, in the store that has the fewest.

        It is 0 if the base model cannot be loaded. The scorer of that model reports the error.
        """
        with suppress(Exception):
            return self.base_model.product_filter.min_allowed_count
        return 0

    @cached_property
    def updates_undated_tables(self) -> bool:
        """False in a backfill, which must not overwrite the embeddings of a later date."""
        previous = self.previous_metadata
        if not previous or self.snapshot.score_date >= previous.latest_date:
            return True
        return self.snapshot.is_latest


@dataclass(frozen=True)
class Predictions:
    """One model's predictions, before the gate."""

    results: DataFrame
    """One row per basket, customer or example."""
    rows: DataFrame
    """The rows of the model's output table on `dates`, including the stored ones that stay."""
    dates: set[date]
    checks: list[Check]
    summary: str
    """One sentence for the log."""


class Scorer(ABC):
    """Scores one model. `ModelFamily.scorer` names a subclass for each family."""

    def __init__(self, context: ScoringContext, champion: Champion) -> None:
        self.context, self.champion = context, champion
        self.snapshot, self.model_name = context.snapshot, champion.registry.model_name

    def list_fingerprint_parts(self) -> list[str]:
        """Returns the inputs that are specific to this model. A change causes a new scoring run."""
        return [self.champion.model_id]

    @cached_property
    def fingerprint(self) -> str:
        """Identifies everything except the purchases that the model's predictions depend on."""
        return " ".join([self.context.settings_fingerprint, *self.list_fingerprint_parts()])

    def select_baskets(self) -> BasketSelection:
        """Returns the baskets that the model has to score in this run.

        Besides the new and changed ones, those are the baskets that it missed by failing, and the
        last `score.days` if the date is explicit, or is scored again with another `fingerprint`.
        """
        plan, previous = self.context.plan, self.context.previous_metadata
        if not self.context.is_catch_up:
            return plan.select_baskets(plan.period_dates)
        coverage = plan.coverage.models.get(self.model_name, ModelCoverage())
        repeated_dates = set(coverage.pending_dates)
        is_same_date = previous is not None and previous.latest_date == self.snapshot.score_date
        if previous and previous.coverage:  # Completing a partial day counts as a later night.
            is_same_date &= previous.coverage.last_full_day == plan.coverage.last_full_day
        if is_same_date and coverage.fingerprint != self.fingerprint:
            repeated_dates.update(plan.period_dates)
        return plan.select_baskets(repeated_dates)

    @abstractmethod
    def predict(self) -> Predictions:
        """Computes the predictions for the snapshot, and writes nothing."""

    @abstractmethod
    def write_tables(self, predictions: Predictions) -> None:
        """Writes the result of `predict`, after it has passed the gate."""
