"""Compares the exports with the manifest of ingested files, and plans which to read."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from basketry.config.schema import Config
from basketry.config.sources import FileSettings, TransactionSettings, TripSettings
from basketry.errors import BasketryError
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.discovery import find_exports
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.interfaces import create_reader
from basketry.jobs.readers.line_reader import LineReader
from basketry.jobs.readers.lines import get_basket_key_columns
from basketry.workspace.metadata import FileManifest, FileState, FileVersion

logger = logging.getLogger(__name__)

PREFIX_SOURCE_ID = 0
"""Marks contents that were later appended to. A copy of them is skipped, and never read again."""


@dataclass(frozen=True)
class PendingFile:
    """An export to read, with the `source_file` and `source_id` that its lines get."""

    export: Export
    source_file: str
    source_id: int
    is_overwritten: bool = False
    """Whether lines of earlier contents of the same `source_file` may be stored."""
    is_truncated: bool = False
    """Whether it ends within a line, although the section's other files all end after one."""


@dataclass
class IngestionPlan:
    """The files to read, and the stored file versions that they replace."""

    pending_files: list[PendingFile] = field(default_factory=list)
    withdrawn_source_ids: list[int] = field(default_factory=list)
    """File versions whose lines are deleted, because a pending file contains every one of them."""
    replaced_source_ids: list[int] = field(default_factory=list)
    """Versions of files without basket ids whose lines are all superseded."""
    has_changed_settings: bool = False
    """Whether the settings that files are parsed with have changed."""

    @property
    def pending_source_ids(self) -> list[int]:
        """The `source_id` of each pending file."""
        return [file.source_id for file in self.pending_files]

    @property
    def truncated_source_ids(self) -> list[int]:
        """The `source_id` of each pending file that ends within a line."""
        return [file.source_id for file in self.pending_files if file.is_truncated]


def plan_ingestion(
    manifest: FileManifest,
    exports: Sequence[Export],
    settings: TripSettings,
    stale_source_ids: Collection[int] = (),
) -> IngestionPlan:
    """Returns the plan for `exports`, and records its files as ingested in `manifest`.

    The caller publishes `manifest` only after the files' lines are written. The files with
    `stale_source_ids` are read again even if they are unchanged.
    """
    settings_digest = _compute_parsing_digest(settings)
    plan = IngestionPlan(has_changed_settings=settings_digest != manifest.settings_digest)
    present_names = {export.name for export in exports}
    # Known paths come first: of a changed file and its archive copy, the copy is the duplicate.
    for export in sorted(exports, key=lambda export: export.name not in manifest.files):
        state = manifest.files.get(export.name)
        if not state or state.change_token != export.change_token:
            _plan_export(manifest, export, settings, present_names, plan)
    if plan.has_changed_settings:
        stale_source_ids = {version.source_id for version in manifest.versions.values()}
        manifest.settings_digest, manifest.format_evidence = settings_digest, {}
    _plan_reingestion(manifest, exports, stale_source_ids, plan)
    return plan


def find_section_exports(config: Config, settings: FileSettings | None) -> list[Export]:
    """Returns the files of one config section, oldest first, or none if `settings` is None.

    The directory of `[transactions]` may also hold other sections' files, which are excluded. Of a
    workbook, only the sheets that they name are. No section's files include its own side tables.
    """
    if settings is None:
        return []
    excluded_paths = [config.workspace, str(config.local_directory)]
    other_sections: list[FileSettings] = list(getattr(settings, "lookups", ()))
    is_ragged = False
    if isinstance(settings, TransactionSettings):
        is_ragged = settings.layout == "baskets"
        sections = config.orders, config.products, config.returns, config.availability
        for section in filter(None, (*sections, *config.tasks.values())):
            other_sections += [section, *getattr(section, "lookups", ())]
    other_sheets: dict[str, tuple[str, ...]] = {}
    for other in other_sections:
        for export in find_section_exports(config, other):
            is_workbook = create_reader(export.file_format).has_multiple_sheets
            if is_workbook and other.sheet:
                other_sheets[export.location] = (
                    *other_sheets.get(export.location, ()),
                    other.sheet,
                )
            elif not (is_workbook and export.location in settings.path and settings.sheet):
                excluded_paths.append(export.location)
    base_directory = str(config.local_directory.parent)
    exports = find_exports(
        settings.path, base_directory, excluded_paths, allow_any_extension=is_ragged
    )
    return [
        replace(export, excluded_sheets=other_sheets[export.location])
        if export.location in other_sheets
        else export
        for export in exports
    ]


def create_no_files_error(section: str, patterns: Sequence[str]) -> BasketryError:
    """Returns the error for a config `section` whose path `patterns` match no file."""
    return BasketryError(f"No file matches {', '.join(patterns)} ({section}.path in the config).")


def _compute_parsing_digest(settings: TripSettings) -> str:
    """Hashes the settings on which the parsed lines of a file depend."""
    excluded_fields = ["path", "exclude_products", "changed_file"]
    if getattr(settings, "layout", "lines") == "lines":
        excluded_fields.append("ignore_columns")
    lookups = [lookup.model_copy(update={"path": []}) for lookup in settings.lookups]
    return settings.model_copy(update={"lookups": lookups}).compute_digest(*excluded_fields)


def _plan_export(
    manifest: FileManifest,
    export: Export,
    settings: TripSettings,
    present_names: set[str],
    plan: IngestionPlan,
) -> None:
    """Adds a new or modified export to `plan`, unless it is empty, renamed or a copy."""
    digest, byte_count, has_final_newline = export.compute_digest()
    if byte_count == 0 and not export.is_directory:  # A failed export must replace nothing.
        return
    state, known_version = manifest.files.get(export.name), manifest.versions.get(digest)
    if not state and (previous_name := _find_previous_name(manifest, digest, present_names)):
        state = manifest.files.pop(previous_name)
    source_file = state.source_file if state else _choose_unused_name(manifest, export.name)

    is_unchanged = state is not None and state.digest == digest
    is_overwritten = state is not None and any(
        version.source_file == source_file for version in manifest.versions.values()
    )
    is_copy = known_version is not None and known_version.source_file != source_file
    # Known contents under an overwritten name are read again: they may correct that name's lines.
    is_correction = is_overwritten and bool(get_basket_key_columns(settings))
    is_optional = (
        export.location not in settings.path and len({*present_names, *manifest.files}) > 1
    )
    is_foreign = is_optional and not is_overwritten and _has_only_side_sheets(export, settings)
    if not is_unchanged and not is_foreign and (is_correction or not is_copy):
        source_id = None
        if state and is_overwritten:
            batches = read_batches(export, LineReader(settings).build_request(export))
            if not any(batch.row_count for batch in batches):
                return
            if not (source_id := _continue_appended_version(manifest, export, state, plan)):
                source_file = _resolve_changed_file(manifest, export, state, settings, plan)
        if known_version and is_copy:
            _withdraw_version(known_version.source_id, plan)
        if not source_id:
            source_id = manifest.last_source_id = manifest.last_source_id + 1
        line_endings = {other.has_final_newline for other in manifest.files.values()} - {None}
        is_truncated = has_final_newline is False and line_endings == {True}
        manifest.versions[digest] = FileVersion(source_file=source_file, source_id=source_id)
        plan.pending_files.append(
            PendingFile(export, source_file, source_id, is_overwritten, is_truncated)
        )
    manifest.files[export.name] = FileState(
        change_token=export.change_token,
        digest=digest,
        byte_count=byte_count,
        source_file=source_file,
        has_final_newline=has_final_newline,
    )


def _has_only_side_sheets(export: Export, settings: TripSettings) -> bool:
    """Returns whether another section reads this workbook, and no other sheet has the columns."""
    if not export.excluded_sheets:
        return False
    try:
        return next(read_batches(export, LineReader(settings).build_request(export)), None) is None
    except BasketryError as error:
        logger.info("Only other sections read %s: %s", export.name, str(error).splitlines()[0])
        return True


def _withdraw_version(source_id: int, plan: IngestionPlan) -> None:
    """Deletes the lines of a file version, or does not read it if it is still pending."""
    plan.pending_files = [file for file in plan.pending_files if file.source_id != source_id]
    plan.withdrawn_source_ids.append(source_id)


def _continue_appended_version(
    manifest: FileManifest, export: Export, state: FileState, plan: IngestionPlan
) -> int | None:
    """Returns the `source_id` to keep if `export` begins with its last contents, or else None.

    The whole file is read again, because its last line may have been incomplete.
    """
    version = manifest.versions.get(state.digest)
    if not version or version.source_file != state.source_file:
        return None
    if export.compute_digest(byte_limit=state.byte_count).hex_digest != state.digest:
        return None
    source_id, version.source_id = version.source_id, PREFIX_SOURCE_ID
    _withdraw_version(source_id, plan)
    return source_id


def _plan_reingestion(
    manifest: FileManifest,
    exports: Sequence[Export],
    source_ids: Collection[int],
    plan: IngestionPlan,
) -> None:
    """Reads the files with `source_ids` again if they still exist. Other lines are kept."""
    planned_source_ids = {PREFIX_SOURCE_ID, *plan.pending_source_ids}
    for export in exports:
        state = manifest.files.get(export.name)
        version = manifest.versions.get(state.digest) if state else None
        if (
            version
            and version.source_id in source_ids
            and version.source_id not in planned_source_ids
        ):
            planned_source_ids.add(version.source_id)
            plan.withdrawn_source_ids.append(version.source_id)
            plan.pending_files.append(PendingFile(export, version.source_file, version.source_id))


def _resolve_changed_file(
    manifest: FileManifest,
    export: Export,
    state: FileState,
    settings: TripSettings,
    plan: IngestionPlan,
) -> str:
    """Returns the `source_file` of a changed file, and plans for the versions that it replaces."""
    if not isinstance(settings, TransactionSettings) or settings.basket_key_columns:
        return state.source_file
    if settings.changed_file is None:
        raise BasketryError(
            f"{export.name} has changed other than by appending, and its baskets have no ids, so "
            'its lines could replace the earlier ones or add to them. Set changed_file = "replaces"'
            ' or "adds" under [transactions].'
        )
    if settings.changed_file == "adds":
        return _choose_unused_name(manifest, export.name)
    for digest, version in list(manifest.versions.items()):
        if version.source_file == state.source_file:
            plan.replaced_source_ids.append(manifest.versions.pop(digest).source_id)
    return state.source_file


def _find_previous_name(manifest: FileManifest, digest: str, present_names: set[str]) -> str | None:
    """Detects a rename: returns a path that had these contents and no longer exists."""
    for name, state in manifest.files.items():
        if state.digest == digest and name not in present_names:
            return name
    return None


def _choose_unused_name(manifest: FileManifest, name: str) -> str:
    """Returns the first of `name`, `name#2`, `name#3`, ... that is not yet a `source_file`."""
    used_names = {state.source_file for state in manifest.files.values()}
    used_names |= {version.source_file for version in manifest.versions.values()}
    candidate, suffix = name, 1
    while candidate in used_names:
        suffix += 1
        candidate = f"{name}#{suffix}"
    return candidate
