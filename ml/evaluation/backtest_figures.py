"""The schema of the `backtests` table, and the values of its label columns."""

import pyarrow as pa
import pyarrow.compute as pc

FIGURE_SCHEMA = pa.schema(
    {
        "model": pa.string(),
        "method": pa.string(),
        "period_start": pa.date32(),
        "period_end": pa.date32(),
        "segment": pa.string(),
        "metric": pa.string(),
        "value": pa.float64(),
        "lower": pa.float64(),
        "upper": pa.float64(),
        "sample_count": pa.int64(),
        "reference": pa.string(),
    }
)

COMPARED_METHOD = "compared"
"""The method name of the lists of `--compare`."""
HISTORY_SUFFIX = "+history"

ALL_SEGMENT, TAIL_SEGMENT, RARE_SEGMENT = "all", "deciles_6_to_10", "rare_product"
REPEAT_PRODUCT_SEGMENT, NEW_PRODUCT_SEGMENT = "repeat_product", "new_product"
NEW_CUSTOMER_SEGMENT, REGULAR_CUSTOMER_SEGMENT = "new_customer", "regular_customer"

LIFT, DIFFERENCE = "lift", "difference"
TOP_CALIBRATION, LIST_CALIBRATION = "top_score_calibration", "list_calibration"


def select_mean_figures(figures: pa.Table) -> pa.Table:
    """Returns the rows of one model's `figures` that span all of its periods."""
    first_day, last_day = pc.min(figures["period_start"]), pc.max(figures["period_end"])
    spans_all = (pc.field("period_start") == first_day) & (pc.field("period_end") == last_day)
    return figures.filter(spans_all)
