"""The pyfunc input of the models that read one basket per row."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd


class BasketInputMixin:
    """Implements the input methods of `Predictor` for frames with a `products` column."""

    @staticmethod
    def convert_frame(frame: "pd.DataFrame", timezone: str | None) -> pa.Table:
        """Converts pyfunc input to `predict_table` input, with local times in `timezone`."""
        from .input_frames import convert_basket_frame  # Only the pyfunc needs pandas.

        return convert_basket_frame(frame, timezone)

    @staticmethod
    def create_warmup_input() -> dict[str, list[Any]]:
        """Returns the columns of a frame with one empty basket."""
        return {"products": [[]]}
