"""The workspace, and its manifest of the table versions that each stage has published.

Delta commits one table at a time. A stage therefore records the tables that it is about to change,
writes them, and then publishes all their versions in one atomic write of the manifest. Later stages
read only published versions, and the next writer rolls back the commits of a killed one.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

import fsspec
from filelock import FileLock, Timeout

from basketry.config.schema import Config
from basketry.errors import BasketryError, TemporaryError
from basketry.workspace.atomic_write import write_atomically
from basketry.workspace.export_names import rename_moved_exports
from basketry.workspace.lease import Lease
from basketry.workspace.metadata import ForgetMetadata, IngestMetadata, StageMetadata

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
MANIFEST_FILE = "published.json"
BACKTEST_DIRECTORY = "basketry-backtest"
"""The temporary directory of a backtest's training data, which outlives the writer lock."""
_COMMANDS_BY_STAGE = {"availability": "ingest", "examples": "finetune"}
"""The command that runs each stage that has no command of its own name."""

TableName = Literal[
    "transactions",
    "rejected",
    "orders",
    "products",
    "baskets",
    "histories",
    "availability",
    "task_examples",
    "task_scores",
    "monitoring",
    "forgotten",
    "related_products",
    "basket_completions",
    "scored_baskets",
    "next_baskets",
    "customer_embeddings",
    "product_embeddings",
    "covariate_embeddings",
    "backtests",
    "backtest_queries",
    "backtest_lists",
]


def _format_current_time() -> str:
    return datetime.now().astimezone().isoformat(" ", "minutes")


@dataclass(frozen=True)
class StageRecord[M: StageMetadata]:
    """The published result of one stage."""

    table_versions: dict[TableName, int]
    """The Delta version of each table that the stage wrote."""
    fingerprint: str
    """Identifies the stage's inputs and settings. While it is unchanged, the stage is skipped."""
    metadata: M
    published_at: str = field(default_factory=_format_current_time)


@dataclass(frozen=True)
class GateOutcome:
    """The latest result of a data quality gate. The field names are stored JSON keys."""

    gate: str
    outcome: Literal["passed", "failed"]
    at: str
    """The local time at which the gate ran."""
    notes: list[str]
    """One message for each failed check."""


class Workspace:
    """The directory or S3 prefix that contains the tables and the manifest.

    Attributes:
        location: The path or URI of the workspace.
        root: The local directory for logs and caches. It is `location` unless that is on S3.
        spark_log_path: The file to which Spark's JVM logs.
        checkpoint_directory: Has a directory and a lock file for each model in training.
        airflow_home: The AIRFLOW_HOME of `basketry up`.
    """

    def __init__(self, config: Config) -> None:
        self.location = config.workspace
        self.root = config.local_directory
        self.spark_log_path = self.root / "logs" / "spark.log"
        self.checkpoint_directory = self.root / "checkpoints"
        self.airflow_home = self.root / "airflow"
        self._export_settings = {
            "lines": config.transactions,
            "orders": config.orders,
            "return_manifest": config.returns,
        }
        self._is_remote = config.is_remote
        self._lock_timeout = config.lock_timeout
        self._lease: Lease | None = None

    def get_table_uri(self, name: TableName) -> str:
        """Returns the path or URI of the Delta table `name`."""
        return f"{self.location}/tables/{name}"

    def get_record[M: StageMetadata](self, metadata_type: type[M]) -> StageRecord[M] | None:
        """Returns the record of the stage that `metadata_type` describes, if it has published."""
        stored = self._read_manifest()["stages"].get(metadata_type.stage)
        if not stored:
            return None
        return StageRecord(
            table_versions=stored["versions"],
            fingerprint=stored["inputs"],
            metadata=metadata_type.model_validate(stored["facts"]),
            published_at=stored["at"],
        )

    def require_record[M: StageMetadata](self, metadata_type: type[M]) -> StageRecord[M]:
        """Returns the stage's record, or raises a `BasketryError` that names the command to run."""
        if record := self.get_record(metadata_type):
            return record
        stage = metadata_type.stage
        raise BasketryError(
            f"{self.location} has no published tables of the {stage} stage. "
            f"Run `basketry {_COMMANDS_BY_STAGE.get(stage, stage)}`."
        )

    def get_table_versions(self) -> dict[TableName, int]:
        """Returns the published Delta version of every table."""
        stages = self._read_manifest()["stages"].values()
        return {name: version for stage in stages for name, version in stage["versions"].items()}

    def list_trading_days(self) -> list[date]:
        """Returns the sorted dates that have a purchase. The list is empty for undated data."""
        return self.require_record(IngestMetadata).metadata.trading_days

    def get_or_compute_cached(self, name: str, key: str, compute: Callable[[], bytes]) -> bytes:
        """Returns the cache entry `name` if it was stored with `key`, or else stores `compute()`.

        Each name holds one entry. The cache directory may be deleted at any time.
        """
        path, key_digest = self.root / "cache" / name, hashlib.sha256(key.encode()).digest()
        with suppress(OSError):
            if (content := path.read_bytes()).startswith(key_digest):
                return content.removeprefix(key_digest)
        content = compute()
        with suppress(OSError):  # A reader of the workspace may lack write permission.
            write_atomically(path, key_digest + content)
        return content

    def get_unpublished_tables(self) -> dict[TableName, int | None]:
        """Returns the tables with unpublished changes, and the version of each before them.

        The version is None for a table that did not exist.
        """
        return dict(self._read_manifest()["unfinished"])

    def set_unpublished_tables(self, versions: dict[TableName, int | None]) -> None:
        """Records the tables that are about to change, and the `versions` to roll back to."""
        self._write_manifest(self._read_manifest() | {"unfinished": versions})

    def publish_record[M: StageMetadata](self, record: StageRecord[M]) -> None:
        """Atomically replaces the stage's record, and clears the unpublished tables.

        The record of a new erasure also deletes `BACKTEST_DIRECTORY`, which may have the customer.
        """
        metadata = record.metadata
        if isinstance(metadata, ForgetMetadata) and metadata.request_count > self.count_erasures():
            self.delete_backtest_directory()
        manifest = self._read_manifest()
        manifest["stages"][record.metadata.stage] = {
            "versions": record.table_versions,
            "inputs": record.fingerprint,
            "facts": record.metadata.model_dump(mode="json", by_alias=True),
            "at": record.published_at,
        }
        self._write_manifest(manifest | {"unfinished": {}})

    def count_erasures(self) -> int:
        """Returns the number of requests to forget customers that have removed data."""
        record = self.get_record(ForgetMetadata)
        return record.metadata.request_count if record else 0

    def delete_backtest_directory(self) -> None:
        """Deletes `BACKTEST_DIRECTORY`, if it exists."""
        filesystem, path = self.resolve_path(BACKTEST_DIRECTORY)
        with suppress(FileNotFoundError):
            filesystem.rm(path, recursive=True)

    def republish_tables(
        self, table_versions: dict[TableName, int], metadata: StageMetadata | None = None
    ) -> None:
        """Atomically updates published records, and clears the unpublished tables.

        Args:
            table_versions: New versions, which are stored in the records that list those tables.
            metadata: Replaces the metadata of its stage.
        """
        manifest = self._read_manifest()
        if metadata is not None:
            stored_metadata = metadata.model_dump(mode="json", by_alias=True)
            manifest["stages"][metadata.stage]["facts"] = stored_metadata
        for stage in manifest["stages"].values():
            stage["versions"] = {
                name: table_versions.get(name, version)
                for name, version in stage["versions"].items()
            }
        self._write_manifest(manifest | {"unfinished": {}})

    def record_gate_outcome(self, gate: str, failures: list[str]) -> None:
        """Stores the result of the gate named `gate`, which passed if `failures` is empty."""
        outcome = GateOutcome(
            gate=gate,
            outcome="failed" if failures else "passed",
            at=_format_current_time(),
            notes=[f"The {gate} gate: {failure}" for failure in failures],
        )
        self.write_file(f"gates/{gate}.json", json.dumps(asdict(outcome)).encode())

    def list_gate_outcomes(self) -> list[GateOutcome]:
        """Returns the latest outcome of each gate that has run."""
        filesystem, directory = self.resolve_path("gates")
        return [
            GateOutcome(**json.loads(filesystem.cat_file(path)))
            for path in filesystem.find(directory)
            if path.endswith(".json")
        ]

    def resolve_path(self, relative_path: str) -> tuple[fsspec.AbstractFileSystem, str]:
        """Returns the workspace's file system, and the full path of `relative_path` in it."""
        uri = f"{self.location}/{relative_path}"
        if not self._is_remote:
            return fsspec.filesystem("file"), uri
        try:
            filesystem, path = fsspec.url_to_fs(uri, use_listings_cache=False)
        except ImportError:
            raise BasketryError("A workspace on S3 requires basketry[cluster].") from None
        return filesystem, path

    def write_file(self, relative_path: str, content: bytes) -> None:
        """Atomically replaces the workspace's file `relative_path` with `content`."""
        filesystem, path = self.resolve_path(relative_path)
        if self._is_remote:
            filesystem.pipe_file(path, content)
        else:
            write_atomically(Path(path), content)

    def has_format_1_origin(self) -> bool:
        """Returns whether the workspace was created in format 1, whose models name no owner."""
        return "created_in_format" not in self._read_manifest()

    @contextmanager
    def acquire_writer_lock(self) -> Iterator[None]:
        """Holds the exclusive writer lock inside the context. A dead process's lock is released.

        Raises:
            TemporaryError: If the lock is not acquired within `lock_timeout` seconds.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        self._read_manifest()  # Reports denied access or a newer format before any write.
        with self.acquire_lock("writer") as self._lease:
            yield

    @contextmanager
    def acquire_lock(self, relative_path: str) -> Iterator[Lease | None]:
        """Holds the exclusive lock at `relative_path`, and yields its lease if it is on S3.

        Raises:
            TemporaryError: If the lock is not acquired within `lock_timeout` seconds.
        """
        lease = Lease(f"{self.location}/{relative_path}") if self._is_remote else None
        lock = lease or FileLock(self.root / f"{relative_path}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info("Waiting for another job that is writing to %s.", self.location)
            try:
                lock.acquire(timeout=self._lock_timeout)
            except Timeout:
                raise TemporaryError(
                    f"Another job is still writing to {self.location} after {self._lock_timeout:g} "
                    "s (lock_timeout). Nothing was changed; run this again when it has ended."
                ) from None
        try:
            yield lease
        finally:
            lock.release()

    def _read_manifest(self) -> dict[str, Any]:
        filesystem, path = self.resolve_path(MANIFEST_FILE)
        try:
            manifest: dict[str, Any] = json.loads(filesystem.cat_file(path))
        except FileNotFoundError:
            return {"created_in_format": FORMAT_VERSION, "stages": {}, "unfinished": {}}
        except PermissionError:
            hint = " Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY." if self._is_remote else ""
            raise BasketryError(f"Access to {self.location} is denied.{hint}") from None
        if manifest["format"] > FORMAT_VERSION:
            raise BasketryError(
                f"A newer basketry wrote {self.location}, in format {manifest['format']}. This "
                f"version reads up to format {FORMAT_VERSION}. Upgrade to open it."
            )
        if manifest.get("local_directory") != str(self.root):
            self._rename_moved_exports(manifest)
        return manifest

    def _rename_moved_exports(self, manifest: dict[str, Any]) -> None:
        metadata = manifest["stages"].get(IngestMetadata.stage, {}).get("facts", {})
        for key, settings in self._export_settings.items():
            if settings and (files := metadata.get(key, {}).get("files")):
                metadata[key]["files"] = rename_moved_exports(
                    files, settings.path, self.root.parent
                )

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        if self._lease and not self._lease.is_held():
            raise TemporaryError(
                f"Another job has taken over the writer lock of {self.location}. Run this again."
            )
        manifest = manifest | {"format": FORMAT_VERSION, "local_directory": str(self.root)}
        self.write_file(MANIFEST_FILE, json.dumps(manifest, indent=1).encode())
