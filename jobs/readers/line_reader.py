"""Reads an export of any layout as one row per line, with every column that its section names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import pyarrow as pa

from basketry.config.sources import ReturnSettings, TransactionSettings, TripSettings
from basketry.jobs.readers.batches import list_splits, read_batches
from basketry.jobs.readers.continuation import RowFiller
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.headers import matches_column_pattern
from basketry.jobs.readers.interfaces import FileSplit, ReadRequest, RowBatch
from basketry.jobs.readers.lines import (
    STATUS_COLUMN_PREFIX,
    build_line_request,
    flag_repeated_headers,
    get_basket_key_columns,
    get_section_name,
)
from basketry.jobs.readers.lookups import SideTable, join_lookups, load_lookups
from basketry.jobs.readers.reshaping import reshape_to_lines, select_product_columns
from basketry.jobs.readers.statuses import is_status_name


@dataclass
class LineReader:
    """Reads the exports of one config section. Its side tables are loaded once."""

    settings: TripSettings
    used_keys: list[pa.Array] = field(default_factory=list)
    """For each side table, the distinct keys that were looked up for the last batch."""

    @cached_property
    def side_tables(self) -> list[SideTable]:
        """The contents of `settings.lookups`."""
        return load_lookups(self.settings.lookups, get_section_name(self.settings))

    def build_request(self, export: Export) -> ReadRequest:
        """Returns the request for the mapped columns, and for those that only a header shows."""
        request = build_line_request(self.settings)
        patterns = getattr(self.settings, "product_columns", [])
        return replace(
            request,
            header_hints=[name.replace("*", digit) for name in patterns for digit in "12"],
            select_extra_columns=partial(self._select_extra_columns, export, list(request.columns)),
        )

    def read_lines(self, export: Export, split: FileSplit | None = None) -> Iterator[RowBatch]:
        """Yields the input of `parse_lines` for `split`, or for the whole of `export`."""
        settings, request = self.settings, self.build_request(export)
        key_columns = get_basket_key_columns(settings)
        # Where only blanks are purchases, a value marks its own line and no other.
        status_columns = [name for name, values in settings.keep_lines_if.items() if any(values)]
        continuation_filler = RowFiller(settings.fill_down)
        status_filler = RowFiller(status_columns if key_columns else [], key_columns)

        def complete_rows(batch: RowBatch) -> tuple[RowBatch, bool]:
            """Also returns whether the first row may depend on earlier ones."""
            batch = replace(batch, is_repeated_header=flag_repeated_headers(batch, export.name))
            is_continued = continuation_filler.needs_earlier_rows(batch)
            self.used_keys = []
            batch = continuation_filler.fill_batch(batch)
            batch = join_lookups(batch, self.side_tables, self.used_keys)
            is_continued |= status_filler.needs_earlier_rows(batch)
            return status_filler.fill_batch(batch), is_continued

        for index, raw_batch in enumerate(read_batches(export, request, split)):
            with export.translate_read_errors():
                batch, is_continued = complete_rows(raw_batch)
                if (
                    index == 0
                    and is_continued
                    and (previous := _find_previous_split(export, split))
                ):
                    for earlier_batch in read_batches(export, request, previous):
                        complete_rows(earlier_batch)
                    batch, _ = complete_rows(raw_batch)
                if isinstance(settings, TransactionSettings):
                    batch = reshape_to_lines(batch, settings, export.name)
            yield batch

    def _select_extra_columns(
        self, export: Export, mapped_names: list[str], header: Sequence[str]
    ) -> dict[str, int]:
        settings = self.settings
        columns: dict[str, int] = {}
        if isinstance(settings, ReturnSettings):
            return columns
        if isinstance(settings, TransactionSettings) and settings.layout == "baskets":
            # Every cell outside the columns that are read is a product.
            return {
                f"\0ignored {index}": index
                for index, name in enumerate(header)
                if matches_column_pattern(name, settings.ignore_columns)
            }
        if isinstance(settings, TransactionSettings) and settings.layout != "lines":
            columns = select_product_columns(header, settings, mapped_names, export.name)
        reviewed_names = [
            *(*settings.ignore_columns, *settings.keep_lines_if, *settings.void_baskets_if),
            *getattr(settings, "void_lines_if", ()),
            *filter(
                None, (getattr(settings, key, None) for key in ("customer", "product", "name"))
            ),
        ]
        product_indices = set(columns.values())
        return columns | {
            STATUS_COLUMN_PREFIX + name.strip(): index
            for index, name in enumerate(header)
            if index not in product_indices
            and is_status_name(name)
            and not matches_column_pattern(name, reviewed_names)
        }


def _find_previous_split(export: Export, split: FileSplit | None) -> FileSplit | None:
    if split is None:
        return None
    splits = list_splits(export)
    return splits[index - 1] if (index := splits.index(split)) else None
