"""The hyperparameters of the popularity, co-occurrence and EASE baselines, and their text form."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

from basketry.ml.models.pair_weight_model import DEFAULT_PRIOR


@dataclass(frozen=True)
class PairSettings:
    """Field names are stored keys. The defaults give unweighted counts without adjustments."""

    size_power: float = 0
    """A basket's weight is divided by its size to this power."""
    half_life: float = math.inf
    """A basket's weight halves with this many days of age."""
    shrinkage: float = 0
    """Co-occurrence: the pseudo-count in the denominator of the confidence P(j | i)."""
    power: float = 1
    """Co-occurrence: confidences are raised to this power before they are summed."""
    penalty: float = 0
    """EASE: the ridge penalty."""
    tail_scale: float = 1
    """EASE: the factor on the approximate weights, which are those outside the best sellers."""
    prior: float = DEFAULT_PRIOR
    """The weight of popularity, which is added to the pair score."""
    lift: tuple[float, ...] = ()
    """`PairWeightModel.lift_powers`."""
    history: tuple[float, ...] = ()
    """`PairWeightModel.history_powers`."""

    def to_text(self) -> str:
        """Returns the fields that differ from their defaults, as in "half life 28, penalty 100"."""
        entries = []
        for field in fields(self):
            if (value := getattr(self, field.name)) != field.default:
                numbers = value if isinstance(value, tuple) else (value,)
                words = [*field.name.split("_"), *(f"{number:g}" for number in numbers)]
                entries.append(" ".join(words))
        return ", ".join(entries)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parses the output of `to_text`. Raises ValueError if `text` has another form."""
        defaults = {field.name.replace("_", " "): field.default for field in fields(cls)}
        values: dict[str, Any] = {}
        for entry in filter(None, text.split(", ")):
            name = next((name for name in defaults if entry.startswith(f"{name} ")), None)
            if name is None:
                raise ValueError(
                    f'The baseline setting "{entry}" starts with none of: {", ".join(defaults)}.'
                )
            numbers = tuple(map(float, entry.removeprefix(name).split()))
            is_vector = isinstance(defaults[name], tuple)
            values[name.replace(" ", "_")] = numbers if is_vector else numbers[0]
        return cls(**values)
