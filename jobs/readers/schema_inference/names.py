"""Splits a column name into concepts, and scores how well they fit each role."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from basketry.jobs.readers.schema_inference.vocabulary import CONCEPT_WORDS

MIN_PARTIAL_WORD_LENGTH = 5
"""A shorter word counts inside a compound only if the whole compound consists of known words."""
MAX_NAME_LENGTH = 120
FOREIGN_CONCEPT_FACTOR, UNKNOWN_WORD_FACTOR = 0.25, 0.75
MIN_NAME_SCORE = 0.3
"""A lower score is no evidence for a role."""


class NamePattern(NamedTuple):
    """The score of a name that has all `required` concepts, and otherwise only `allowed` ones."""

    score: float
    required: str
    allowed: str = ""


_LINE = "order sale line product"
_TRIP = "order document sale"
_PERSON = "order sale party customer loyalty card"
ROLE_PATTERNS = {
    "basket": [
        NamePattern(1.0, "order id", "sale document till unique"),
        NamePattern(0.9, "order", "sale document till name"),
        NamePattern(0.85, "sale id", "document"),
        NamePattern(0.8, "document id"),
        NamePattern(0.6, "document", "sale"),
        NamePattern(0.45, "id"),
        NamePattern(0.35, "sale"),
        NamePattern(0.32, "session", "id customer"),
    ],
    "product": [
        NamePattern(1.0, "product id", "sale"),
        NamePattern(0.98, "sku", f"{_LINE} id variant staff"),
        NamePattern(0.9, "barcode", f"{_LINE} id variant"),
        NamePattern(0.85, "variant id", _LINE),
        NamePattern(0.8, "product", "sale order line variant"),
        NamePattern(0.6, "product id", f"{_LINE} document"),
        NamePattern(0.35, "id"),
    ],
    "name": [
        NamePattern(1.0, "product name", f"{_LINE} document"),
        NamePattern(1.0, "product_name", _LINE),
        NamePattern(0.85, "product", f"{_LINE} variant"),
        NamePattern(0.7, "name", "line sku document"),
        NamePattern(0.5, "name", f"{_LINE} variant"),
        NamePattern(0.35, "product type"),
    ],
    "category": [
        NamePattern(1.0, "category", "product name line group"),
        NamePattern(0.85, "group", "product name line"),
        NamePattern(0.8, "category id", "product line group"),
        NamePattern(0.7, "group id", "product"),
        NamePattern(0.6, "product type", "name line id"),
        NamePattern(0.4, "product line"),
    ],
    "customer": [
        NamePattern(1.1, "customer unique", "id"),
        NamePattern(1.0, "customer id", _PERSON),
        NamePattern(0.85, "loyalty", f"{_PERSON} id"),
        NamePattern(0.8, "email", f"{_PERSON} id attribute"),
        NamePattern(0.78, "customer", _PERSON),
        NamePattern(0.7, "customer name", _PERSON),
        NamePattern(0.65, "party id"),
        NamePattern(0.55, "party", "name"),
        NamePattern(0.5, "phone", f"{_PERSON} id"),
        NamePattern(0.4, "card", "id"),
    ],
    "store": [
        NamePattern(1.0, "store id", "sale order"),
        NamePattern(0.9, "store", "sale order name"),
    ],
    "till": [NamePattern(1.0, "till", "id name")],
    "timestamp": [
        NamePattern(1.0, "order", f"{_TRIP} date time created id"),
        NamePattern(1.0, "sale", f"{_TRIP} date time created id"),
        NamePattern(0.9, "created", "date time document store"),
        NamePattern(0.9, "date", "time document id store"),
        NamePattern(0.85, "time", "store"),
        NamePattern(0.6, "paid", f"{_TRIP} date time"),
        NamePattern(0.5, "date", f"{_LINE} time created party"),
    ],
    "quantity": [
        NamePattern(1.0, "quantity", f"{_LINE} document unit id"),
        NamePattern(0.7, "quantity", f"{_LINE} total amount count"),
        NamePattern(0.6, "count", f"{_LINE} unit"),
        NamePattern(0.6, "unit sale"),
    ],
    "price": [
        NamePattern(1.0, "price unit", f"{_LINE} amount"),
        NamePattern(0.9, "price", f"{_LINE} sku paid"),
        NamePattern(0.85, "amount unit", _LINE),
        NamePattern(0.5, "cost product", "unit"),
    ],
    "amount": [
        NamePattern(1.0, "line total", f"{_LINE} amount price"),
        NamePattern(0.9, "amount", "line product sale total paid price"),
        NamePattern(0.85, "total", "line product sale price"),
        NamePattern(0.6, "sale", "store"),
        NamePattern(0.4, "amount", f"{_LINE} total"),
    ],
}


@dataclass(frozen=True)
class ColumnName:
    """The concepts in a name, and the number of its words that are not in the vocabulary."""

    concepts: frozenset[str]
    unknown_word_count: int

    def has_concept(self, *concepts: str) -> bool:
        """Whether the name has any of `concepts`."""
        return not self.concepts.isdisjoint(concepts)

    def score_role(self, role: str) -> float:
        """Returns about 1 for a usual name of `role`, and 0 for an unrelated name."""
        scores = [0.0]
        for pattern in ROLE_PATTERNS[role]:
            required = set(pattern.required.split())
            if required <= self.concepts:
                foreign_count = len(self.concepts - required - set(pattern.allowed.split()))
                scores.append(pattern.score * FOREIGN_CONCEPT_FACTOR**foreign_count)
        return max(scores) * UNKNOWN_WORD_FACTOR ** min(self.unknown_word_count, 3)


@lru_cache(maxsize=4096)
def parse_column_name(name: str) -> ColumnName:
    """Splits `name` at punctuation, digits and changes of case, and within compounds."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name[:MAX_NAME_LENGTH])
    words = re.findall(r"[^\W\d_]+|[#%]", fold_text(spaced))
    concepts: set[str] = set()
    unknown_count = index = 0
    while index < len(words):
        # `Stock Code` and `Sold To` are the words `stockcode` and `soldto`.
        is_pair = "".join(words[index : index + 2]) in _build_word_index()
        word = "".join(words[index : index + 1 + is_pair])
        index += 1 + is_pair
        word_concepts, is_complete = _split_compound(word)
        concepts.update(word_concepts)
        unknown_count += not is_complete and len(word) > 1
    return ColumnName(frozenset(concepts - {"filler"}), unknown_count)


def fold_text(text: str) -> str:
    """Returns `text` in lowercase, without accents."""
    text = text.casefold().translate(str.maketrans("\u0131łøæº°", "iloa  "))
    decomposed = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", decomposed).casefold()


@cache
def _build_word_index() -> dict[str, str]:
    index = {
        fold_text(word): concept
        for concept, words in CONCEPT_WORDS.items()
        for word in words.split()
    }
    return {f"{word}s": concept for word, concept in index.items() if len(word) > 2} | index


def _split_compound(word: str) -> tuple[list[str], bool]:
    """Returns the concepts in `word`, and whether they account for all but an inflection."""
    index = _build_word_index()
    if word in index:
        return [index[word]], True
    is_ideographic = any(unicodedata.east_asian_width(letter) == "W" for letter in word)
    for min_length in (1,) if is_ideographic else (2, MIN_PARTIAL_WORD_LENGTH):
        # For each prefix: the fewest unmatched letters, then the fewest words, and their concepts.
        best: list[tuple[int, int, list[str]]] = [(0, 0, [])]
        for end in range(1, len(word) + 1):
            options = [(best[-1][0] + 1, best[-1][1], best[-1][2])]
            for start in range(end - min_length + 1):
                if concept := index.get(word[start:end]):
                    unmatched_count, word_count, concepts = best[start]
                    options.append((unmatched_count, word_count + 1, [*concepts, concept]))
            best.append(min(options))
        unmatched_count, word_count, concepts = best[-1]
        if is_ideographic:
            return concepts, not unmatched_count
        if not unmatched_count and len(word) >= 2.5 * word_count:
            return concepts, True
    return concepts, bool(concepts) and unmatched_count <= 2
