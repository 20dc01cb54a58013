"""What inference has decided, could not decide, and was told by the user."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from basketry.jobs.readers.schema_inference.names import MIN_NAME_SCORE
from basketry.jobs.readers.schema_inference.tables import Column, Table

type Section = dict[str, Any]
"""The keys of a config section, with their values."""


@dataclass(frozen=True)
class Question:
    """A config key that the data does not determine."""

    section: str
    key: str
    reason: str
    options: list[str]
    """The possible values, the most likely first."""
    allows_several: bool = False
    is_optional: bool = False
    """Whether the key may be left unset."""
    column: str | None = None
    """For `keep_lines_if`, the column whose values are the options."""

    @property
    def identifier(self) -> str:
        """The key of the answer in `Decisions.answers`."""
        return ".".join(filter(None, [self.section, self.key, self.column]))


@dataclass
class Decisions:
    """The state of one inference, which its steps share."""

    answers: Mapping[str, list[str]] = field(default_factory=dict)
    """The options that the user has chosen, by `Question.identifier`."""
    questions: list[Question] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def ask_question(self, question: Question) -> list[str] | None:
        """Returns the answer if there is one. Otherwise records `question`, and returns None."""
        if question.identifier not in self.answers:
            self.questions.append(question)
        return self.answers.get(question.identifier)

    def ask_for_columns(self, question: Question, table: Table) -> list[Column]:
        """Like `ask_question`, for options that are column names. Unanswered, it returns []."""
        names = self.ask_question(question) or []
        return [column for name in names if (column := table.find_column(name))]


def rank_columns(
    scores: Iterable[tuple[Column, float]], min_score: float = MIN_NAME_SCORE
) -> list[tuple[Column, float]]:
    """Returns the columns with at least `min_score`, best first. Ties keep their order."""
    return sorted((pair for pair in scores if pair[1] >= min_score), key=lambda pair: -pair[1])


def select_best_column(scores: Iterable[tuple[Column, float]]) -> Column | None:
    """Returns the first of `rank_columns`."""
    return next((column for column, _ in rank_columns(scores)), None)


def list_names(columns: Iterable[Column]) -> list[str]:
    """Returns the names of `columns`."""
    return [column.name for column in columns]
