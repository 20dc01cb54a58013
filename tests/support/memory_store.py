"""Ingests a project's exports night after night on DuckDB, with the stage's own rules.

One night takes a fraction of a second here, and several seconds on Spark and Delta.
"""

from collections import Counter

import duckdb
import pyarrow as pa

from basketry.errors import GateError
from basketry.jobs.ingestion.batch import process_batch, store_lookup_usage
from basketry.jobs.ingestion.batch_plan import plan_batch
from basketry.jobs.ingestion.local_engine import LocalLineStore, LocalRelation
from basketry.jobs.ingestion.reconciliation import CHANGE_KEY
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.ingestion.suppression_list import CUSTOMER_IDENTITY, SuppressionList
from basketry.jobs.operations.forget import forget_customers
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import UNDATED, IngestMetadata
from tests.support.project import ProjectFixture


class SparkProject(ProjectFixture):
    """Runs the real stages. `MemoryProject` has the same methods."""

    def ingest_exports(self):
        ingest_exports(self.config)

    def forget_customer(self, customer_id):
        forget_customers(self.config, [customer_id])

    def get_metadata(self):
        return self.workspace.require_record(IngestMetadata).metadata


class MemoryProject(ProjectFixture, LocalLineStore):
    def __init__(self, directory, settings=None):
        ProjectFixture.__init__(self, directory, settings)
        LocalLineStore.__init__(self, duckdb.connect(config={"threads": 1}))
        self.record = None

    def ingest_exports(self):
        config = self.config
        plan = plan_batch(config, self.record)
        if plan.is_empty:
            self.record = StageRecord({}, plan.fingerprint, plan.metadata)
            return
        batch, orders = process_batch(self, config, plan)
        if failures := batch.list_failures():
            raise GateError("\n".join(failures))
        lines = batch.change.after.drop_columns("is_applied")
        if before := batch.change.before:
            # As in Delta, purchases and rejected lines are replaced separately, by their key.
            same_key = " and ".join(f"a.{name} <=> b.{name}" for name in CHANGE_KEY)
            statement = (
                f"select a.* from $this a left anti join $before b on {same_key} "
                "and (a.reason is null) = (b.reason is null)"
            )
            lines = lines.union(self.lines.query(statement, before=before))
        self.lines, self.orders = lines.materialize_rows(), orders
        store_lookup_usage(config, batch)
        self.record = StageRecord({}, plan.fingerprint, batch.update_metadata(plan))

    def forget_customer(self, customer_id):
        ids = LocalRelation.from_arrow(self.connection, pa.table({"customer_id": [customer_id]}))
        self._suppress_ids(ids)
        identities = ids.with_columns(identity=CUSTOMER_IDENTITY)
        lines = self.lines.with_columns(identity=CUSTOMER_IDENTITY)
        self.lines = lines.drop_matches(identities, "identity").drop_columns("identity")
        self.erase_baskets(lines.keep_matches(identities, "identity").select("basket_id"))

    def get_metadata(self):
        return self.record.metadata

    def read_table(self, name):
        condition = {"transactions": "reason is null", "rejected": "reason is not null"}[name]
        return self.lines.where(condition).collect_rows()

    def erase_baskets(self, baskets):
        self._suppress_ids(baskets.where("basket_id is not null"))
        anonymous_lines = self.lines.where("customer_id is null").drop_matches(baskets, "basket_id")
        self.lines = (
            self.lines.where("customer_id is not null").union(anonymous_lines).materialize_rows()
        )
        times = (row["timestamp"] for row in self.read_table("transactions"))
        daily_counts = Counter(str(time.date()) if time else UNDATED for time in times)
        self.record.metadata.lines_per_day = dict(sorted(daily_counts.items()))
        return self.record.metadata.lines_per_day

    def _suppress_ids(self, ids):
        digests = SuppressionList(ids, "00").hash_ids(ids)
        if self.suppression_list:
            digests = digests.union(self.suppression_list.digests)
        self.suppression_list = SuppressionList(digests.materialize_rows(), "00")
