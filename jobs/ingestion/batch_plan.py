"""Decides, without Spark, which files an ingestion reads and what it has to validate again."""

import logging
from dataclasses import dataclass, field

from basketry.config.schema import Config
from basketry.config.sources import TripSettings
from basketry.errors import BasketryError
from basketry.jobs.ingestion import lookup_usage, staging
from basketry.jobs.ingestion.file_manifest import (
    IngestionPlan,
    create_no_files_error,
    find_section_exports,
    plan_ingestion,
)
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import FileManifest, IngestMetadata

logger = logging.getLogger(__name__)

RULES_VERSION = 2
"""Increases when the same lines would be validated differently. The next batch then validates
every stored line again."""


@dataclass(frozen=True)
class BatchPlan:
    """The files of one ingestion."""

    lines: IngestionPlan
    orders: IngestionPlan
    metadata: IngestMetadata
    """The stored metadata, with the planned files in its manifests."""
    fingerprint: str
    has_same_settings: bool
    """Whether `fingerprint` is the one that the stored lines were validated with."""
    returns: IngestionPlan = field(default_factory=IngestionPlan)

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to do."""
        has_files = any(plan.pending_files for plan in (self.lines, self.orders, self.returns))
        return self.has_same_settings and not has_files

    @property
    def needs_full_rewrite(self) -> bool:
        """Whether the batch can change any stored line, rather than those of its own baskets."""
        return (
            not self.has_same_settings
            or self.metadata.rules_version != RULES_VERSION
            or self.lines.has_changed_settings
            or bool(self.lines.replaced_source_ids)
        )


def plan_batch(config: Config, previous: StageRecord[IngestMetadata] | None) -> BatchPlan:
    """Returns the plan for the exports that are new since the `previous` ingestion.

    Raises BasketryError if there is no export, or if one lacks a mapped column.
    """
    metadata = previous.metadata.model_copy(deep=True) if previous else IngestMetadata()
    lines = _plan_section(
        config, "transactions", config.transactions, metadata.transaction_manifest
    )
    orders = _plan_section(config, "orders", config.orders, metadata.order_manifest)
    return_manifest = metadata.return_manifest or FileManifest()
    returns = _plan_section(config, "returns", config.returns, return_manifest)
    metadata.return_manifest = return_manifest if config.returns else None
    if not previous and not lines.pending_files:
        raise BasketryError("Every file that transactions.path matches is empty.")
    # This text is stored.
    line_rules = repr((config.transactions.exclude_products, bool(config.orders)))
    fingerprint = f"{line_rules} {config.gates.earliest_date} {config.gates.latest_date}"
    fingerprint += " returns" if config.returns else ""
    has_same_settings = previous is not None and previous.fingerprint == fingerprint
    return BatchPlan(lines, orders, metadata, fingerprint, has_same_settings, returns)


def _plan_section(
    config: Config, section: str, settings: TripSettings | None, manifest: FileManifest
) -> IngestionPlan:
    """Plans the files of one config section, updates `manifest` and checks the column names."""
    if settings is None:
        return IngestionPlan()
    exports = find_section_exports(config, settings)
    if not exports and not manifest.files:
        error = create_no_files_error(section, settings.path)
        if section != "returns":
            raise error
        logger.warning("%s No return is applied until one does.", error)
    stale_source_ids = lookup_usage.find_stale_source_ids(config, settings, manifest)
    plan = plan_ingestion(manifest, exports, settings, stale_source_ids)
    staging.check_headers(plan.pending_files, settings)
    return plan
