"""Renders the commented config file that `basketry init` writes."""

from collections.abc import Mapping
from typing import Any

import tomlkit
from tomlkit.items import Item, Table

from basketry.config.section import PLACEHOLDER
from basketry.jobs.readers.schema_inference.decisions import Question, Section
from basketry.text import sanitize_text

WORKSPACE_DIRECTORY = "workspace"
SELF_CHECKING_KEYS = ("date_order", "decimal")
"""Ingestion stops by itself if it needs one of these, and later files may make it unnecessary."""
KEY_COMMENTS = {
    "path": "a file, directory or glob, or a list of them",
    "layout": "one row per basket",
    "basket": "what identifies a receipt: a column, or a list of them",
    "basket_per_day": "receipt numbers repeat on other days",
    "fill_down": "blank on an order's later rows",
    "product": "the product's id",
    "product_fallback": "used where the id is blank",
    "product_separator": "a cell lists several products",
    "timestamp": 'the till\'s local time: a column, or ["Date", "Time"]',
    "quantity": "returns and voids are not purchases",
    "keep_lines_if": "other values are not purchases",
    "void_baskets_if": '"*" is any value',
    "exclude_products": "charges without a product id",
    "ignore_columns": "not products",
}


def render_config(
    sections: Mapping[str, Section],
    questions: list[Question],
    suggested_exclusions: list[str],
    suggested_sections: Mapping[str, tuple[Section, str]],
) -> str:
    """Returns `sections` as TOML, with open `questions` marked and suggestions commented out."""
    document = tomlkit.document().add("workspace", WORKSPACE_DIRECTORY)
    for name, section in sections.items():
        comments = []
        if name == "transactions" and suggested_exclusions:
            product_ids = [*section.get("exclude_products", ()), *suggested_exclusions]
            comments = [f"{_format_line('exclude_products', product_ids)}  # possibly not products"]
        own_questions = [question for question in questions if question.section == name]
        document.add(name, _build_table(section, own_questions, comments))
    text = tomlkit.dumps(document)
    for name, (section, reason) in suggested_sections.items():
        lines = [reason, f"[{name}]", *(_format_line(*pair) for pair in section.items())]
        text += "\n" + "".join(f"# {sanitize_text(line)}\n" for line in lines)
    return text


def describe_question(question: Question) -> str:
    """Returns the reason and the options of `question`, on one line."""
    options = ", ".join(f'"{option}"' for option in question.options[:60])
    alternative = ", or remove the key" if question.is_optional else ""
    return sanitize_text(f"{question.reason}; choose from {options}{alternative}")


def _build_table(section: Section, questions: list[Question], comments: list[str]) -> Table:
    table = tomlkit.table()
    open_keys = {question.key for question in questions}
    for key, value in section.items():
        if key != "lookups" and key not in open_keys:
            table.add(key, item := _create_item(value))
            if key in KEY_COMMENTS:
                item.comment(KEY_COMMENTS[key])
    for question in questions:
        table.add(tomlkit.comment(describe_question(question)))
        if question.key in SELF_CHECKING_KEYS or question.key in section:
            example = _format_line(question.key, section.get(question.key, question.options[0]))
            table.add(tomlkit.comment(sanitize_text(example)))
    for key in sorted(open_keys.difference(SELF_CHECKING_KEYS)):
        table.add(key, PLACEHOLDER)
    for comment in comments:
        table.add(tomlkit.comment(sanitize_text(comment)))
    if "lookups" in section:
        table.add("lookups", tomlkit.item(section["lookups"]))
    return table


def _create_item(value: Any) -> Item:
    if not isinstance(value, dict):
        item: Item = tomlkit.item(value)
        return item
    inline_table = tomlkit.inline_table()
    inline_table.update(value)
    return inline_table


def _format_line(key: str, value: Any) -> str:
    return f"{key} = {_create_item(value).as_string()}"
