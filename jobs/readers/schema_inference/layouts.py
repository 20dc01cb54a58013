"""Recognizes tables with a basket in each row: wide, one-hot, or with a list in one cell."""

import fnmatch
import glob
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from basketry.jobs.readers.product_lists import LIST_SEPARATORS, MIN_LIST_SHARE, find_list_separator
from basketry.jobs.readers.schema_inference.names import parse_column_name
from basketry.jobs.readers.schema_inference.tables import Column, Table

FLAG_PATTERN = r"(?i)^(true|false|t|f|yes|no|y|n|x|\?|\d)$"
ABSENT_PATTERN = r"(?i)^(false|f|no|n|\?|0)$"
TRIP_ROLES = ("basket", "customer", "store", "quantity")
COUNTED_ENTRY_PATTERNS = [r"^\d+ ?[xX\x{d7}] (\pL.*)", r"^(.*\pL.*) [xX\x{d7}] ?\d+$"]
"""Entries such as `2 x Tea` and `Tea x2`. The group is the product."""
RECORD_FIELD_PATTERN = re.compile(r"(?:^|[,;|]) *([^\W\d][\w ]*) ?[:=] *[^,;|\s]")
LIST_SAMPLE_SIZE = 2_000


def find_wide_columns(table: Table) -> list[Column]:
    """Returns numbered columns that share their values, each blank at least where the last is."""
    families: dict[str, list[Column]] = defaultdict(list)
    for column in table.columns:
        if re.search(r"\d", column.name) and not column.joins:
            families[re.sub(r"\d+", "", column.name)].append(column)
    best_score, best_columns = 0.0, []
    for stem, columns in families.items():
        name = parse_column_name(stem)
        score = max(name.score_role("product"), name.score_role("name"))
        if len(columns) < 2 or not columns[1].fill_rate or (score < 0.5 and name.concepts):
            continue
        others = (column for column in table.columns if column not in columns and column.is_text)
        ids = (column for column in table.columns if not re.search(r"\d", column.name))
        if not name.has_concept("product", "sku") and (
            any(column.score_name("name") > 0.8 for column in others)
            or any(column.score_name("product") > 0.7 for column in ids)
        ):
            continue  # Such as two lines of a description, beside the product's own column.
        if not name.concepts:  # `col1`, `col2`, ... may also be the names of ordinary columns.
            columns = [column for column in columns if column.can_be_id or not column.fill_rate]
            columns = [column for column in columns if _has_shared_values(column, columns, 0.5)]
            is_tapered = len(columns) > 2 and columns[-1].fill_rate < columns[0].fill_rate
            score = 0.3 * is_tapered
        elif not _has_shared_values(columns[1], columns, 0.1) and (
            table.row_count >= 20 or columns[-1].fill_rate == 1
        ):
            continue  # The levels of a hierarchy.
        if score > best_score and not _is_flag_column(columns[0]):
            best_score, best_columns = score, columns
    return best_columns


def describe_wide_columns(columns: Sequence[Column], table: Table) -> list[str]:
    """Returns a glob that matches exactly `columns`, or else their names."""
    names = [column.name for column in columns]
    for wildcard in ("*", "[0-9]*"):
        pattern = re.sub(r"\d+", wildcard, glob.escape(names[0]))
        if fnmatch.filter(table.header, pattern) == names and pattern != "*":
            return [pattern]
    return names


def find_one_hot_columns(table: Table) -> list[Column]:
    """Returns the columns of flags or small counts, if they are most of the table."""
    columns = [column for column in table.columns if not column.joins]
    flags = [
        column
        for column in columns
        if _is_flag_column(column)
        if column.measure_match_share(r"^[2-9]$") == 0
        or max(map(column.score_name, TRIP_ROLES)) < 0.8
    ]
    has_product = any(
        max(column.score_name("product"), column.score_name("name")) >= 0.8 and column.fill_rate
        for column in columns
        if column not in flags
    )
    is_matrix = len(flags) >= 3 and len(flags) >= 0.55 * len(columns) and not has_product
    return flags if is_matrix else []


def choose_list_separator(column: Column) -> str | None:
    """Returns the separator if the cells are lists. A name such as `Items` is evidence too."""
    cells = list(column.value_counts)[:LIST_SAMPLE_SIZE]
    if separator := find_list_separator(cells):
        return separator
    for separator in ("|", "\n"):  # Entries with a count or a price rarely recur.
        is_frequent = sum(separator in cell for cell in cells) >= MIN_LIST_SHARE * len(cells)
        if is_frequent and choose_product_pattern(column, separator):
            return separator
    if not re.search(r"(?i)(items|products|skus|ids|list)$", column.name):
        return None
    for separator in (*LIST_SEPARATORS, " "):
        pattern = r"^\S*\d( \S*\d)+$" if separator == " " else re.escape(separator)
        if sum(bool(re.search(pattern, cell)) for cell in cells) >= MIN_LIST_SHARE * len(cells):
            return separator
    return None


def choose_product_pattern(column: Column, separator: str) -> str | None:
    """Returns the `product_pattern` for list entries that hold a count, or `key: value` fields."""
    cells = list(column.value_counts)[:LIST_SAMPLE_SIZE]
    entries = pa.array([entry.strip() for cell in cells for entry in cell.split(separator)])
    for pattern in COUNTED_ENTRY_PATTERNS:
        if pc.mean(pc.match_substring_regex(entries, pattern)).as_py() > 0.3:
            return pattern
    key_counts = Counter(key for cell in cells for key in set(RECORD_FIELD_PATTERN.findall(cell)))
    names = {
        key: parse_column_name(key) for key, count in key_counts.items() if count > 0.9 * len(cells)
    }
    scores = {
        key: max(name.score_role("product"), name.score_role("name") / 2)
        for key, name in sorted(names.items())
    }
    if len(scores) < 2 or max(scores.values()) < 0.3:
        return None
    return rf"(?:^|[,;]) *{max(scores, key=scores.__getitem__)} ?[:=] *([^,;]+)"


def _is_flag_column(column: Column) -> bool:
    if not column.distinct_count:
        return True
    has_absent_rows = column.fill_rate < 1 or column.measure_match_share(ABSENT_PATTERN) > 0
    is_boolean = column.measure_match_share(r"(?i)^(true|yes|1)$") == 1
    return column.measure_match_share(FLAG_PATTERN) > 0.97 and (has_absent_rows or is_boolean)


def _has_shared_values(column: Column, columns: Sequence[Column], min_share: float) -> bool:
    others = {value for other in columns if other is not column for value in other.value_counts}
    shared_count = sum(count for value, count in column.value_counts.items() if value in others)
    return bool(shared_count >= min_share * column.counts.sum())
