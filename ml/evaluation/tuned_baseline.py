"""The result of tuning a baseline, in every model family."""

from typing import NamedTuple


class TunedBaseline[Model](NamedTuple):
    """The baseline `name`, built with the `setting` that is best on the validation split."""

    name: str
    setting: str
    model: Model
