"""What parsing observes about the columns of a batch, for the plausibility checks of its gate."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import TripSettings
from basketry.jobs.readers.interfaces import RowBatch
from basketry.jobs.readers.lines import STATUS_COLUMN_PREFIX, RejectionReason, flag_listed_values
from basketry.jobs.readers.statuses import MAX_STATUS_VALUES
from basketry.jobs.readers.values import to_numpy_mask
from basketry.ml.models.ids import parse_ids

PRODUCT_SAMPLE_SIZE = 2000
MAX_VALUE_LENGTH = 200

type ValueCounts = dict[str, Counter[str]]
"""Maps a column to the number of lines with each of its values. "" is blank."""


@dataclass
class ColumnProfile:
    """Value counts of the status columns, and a sample of the product ids."""

    line_count: int = 0
    dropped_values: ValueCounts = field(default_factory=lambda: defaultdict(Counter))
    """Of the columns in `keep_lines_if`, the values that it does not list."""
    unfiltered_values: ValueCounts = field(default_factory=lambda: defaultdict(Counter))
    """Of the status-like columns that nothing filters, the values on otherwise valid sales."""
    product_ids: set[str] = field(default_factory=set)

    def add_batch(self, batch: RowBatch, lines: pa.RecordBatch, settings: TripSettings) -> None:
        """Counts the rows of `batch`, for which `parse_lines` has returned `lines`."""
        self.line_count += len(lines)
        is_dropped = to_numpy_mask(pc.equal(lines["reason"], str(RejectionReason.NOT_PURCHASE)))
        # A line counts for the first column that drops it. A customer's id is never reported.
        for name, kept_values in settings.keep_lines_if.items():
            is_listed = flag_listed_values(batch.columns[name], kept_values)
            if name != settings.customer:
                _count_values(
                    self.dropped_values[name], batch.columns[name], is_dropped & ~is_listed
                )
            is_dropped = is_dropped & is_listed

        is_sale = to_numpy_mask(lines["reason"].is_null())
        is_sale = is_sale & ~to_numpy_mask(pc.less_equal(lines["quantity"], 0))
        for key, cells in batch.columns.items():
            if key.startswith(STATUS_COLUMN_PREFIX) and not pa.types.is_nested(cells.type):
                name = key.removeprefix(STATUS_COLUMN_PREFIX)
                _count_values(self.unfiltered_values[name], cells, is_sale)
        if (missing_count := PRODUCT_SAMPLE_SIZE - len(self.product_ids)) > 0:
            product_ids = lines["product_id"].filter(is_sale).unique().drop_null()
            self.product_ids.update(product_ids[:missing_count].to_pylist())

    def add_profile(self, other: ColumnProfile) -> None:
        """Adds the observations of another process."""
        self.line_count += other.line_count
        for name, counts in other.dropped_values.items():
            self.dropped_values[name].update(counts)
        for name, counts in other.unfiltered_values.items():
            self.unfiltered_values[name].update(counts)
        missing_count = max(0, PRODUCT_SAMPLE_SIZE - len(self.product_ids))
        self.product_ids.update(islice(sorted(other.product_ids), missing_count))

    def get_dropped_statuses(self) -> ValueCounts:
        """Returns `dropped_values` without columns of so many values that they may be personal."""
        return {
            name: counts
            for name, counts in self.dropped_values.items()
            if len(counts) <= MAX_STATUS_VALUES
        }


def _count_values(counts: Counter[str], cells: pa.Array, mask: npt.NDArray[np.bool_]) -> None:
    """Stops counting once there are more than `MAX_STATUS_VALUES` values."""
    if len(counts) > MAX_STATUS_VALUES or not mask.any():
        return
    if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
        return  # Arbitrary bytes cannot be cast to text.
    value_counts = parse_ids(cells).filter(mask).fill_null("").value_counts()
    for entry in value_counts[: MAX_STATUS_VALUES + 1].to_pylist():
        counts[entry["values"][:MAX_VALUE_LENGTH]] += entry["counts"]
