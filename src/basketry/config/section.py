"""The base class and the value types of the config's sections."""

import hashlib
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from basketry.errors import suggest_closest_match

Proportion = Annotated[float, Field(ge=0, le=1)]
PositiveCount = Annotated[int, Field(ge=1)]
PLACEHOLDER = "<choose>"
"""The value that `basketry init` writes for a key that it cannot decide."""
OMIT_IF_UNSET = Field(exclude_if=lambda value: not value)
"""Annotates a field that format 1 lacks, so that digests and records stay the same without it."""


class ConfigSection(BaseModel):
    """An immutable table of the config file that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                suggestion = suggest_closest_match(key, cls.model_fields)
                raise ValueError(f'unknown key "{key}".{suggestion}')
            if values[key] == PLACEHOLDER:
                raise ValueError(f'"{key}" is undecided. Set it as the comment above it describes.')
        return values

    def compute_digest(self, *excluded_fields: str) -> str:
        """Returns a 16-digit hexadecimal hash of all fields except `excluded_fields`.

        Stages store it in their fingerprints. It covers the names, order and values of the fields,
        so renaming or reordering a field, or adding one without `OMIT_IF_UNSET`, makes existing
        workspaces recompute the stage.
        """
        serialized = self.model_dump_json(exclude=set(excluded_fields))
        return hashlib.sha256(serialized.encode()).hexdigest()[:16]
