"""`basketry init`: infers a column mapping from the exports and writes a commented config."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from basketry.cli import init_prompts
from basketry.cli.config_template import WORKSPACE_DIRECTORY, describe_question, render_config
from basketry.cli.init_paths import PathResolver
from basketry.cli.init_report import print_preview
from basketry.config.schema import Config
from basketry.config.sources import FileSettings
from basketry.console import print_line
from basketry.errors import BasketryError
from basketry.jobs.ingestion import staging
from basketry.jobs.ingestion.preview import Preview, preview_ingestion
from basketry.jobs.readers.discovery import find_exports
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.schema_inference.decisions import Decisions, Question, Section
from basketry.jobs.readers.schema_inference.non_products import is_non_product
from basketry.jobs.readers.schema_inference.proposal import Proposal, infer_proposal
from basketry.jobs.readers.schema_inference.sampling import sample_tables
from basketry.jobs.readers.schema_inference.tables import Table
from basketry.options import get_default_config_path
from basketry.text import sanitize_text

UNMAPPED_KEY_MESSAGES = {
    "timestamp": "No dates: baskets are split by hash, not by time.",
    "customer": "No customer column: there will be no next-basket predictions.",
    "store": "No store column: the model will not distinguish stores.",
    "quantity": "No quantity column: every line counts as a purchase.",
}
FORMAT_OPTIONS = {
    staging.DATE_ORDER: ("date_order", ["month-first", "day-first"]),
    staging.DECIMAL_MARK: ("decimal", [".", ","]),
}
MAX_SUGGESTED_EXCLUSIONS = 200


@dataclass(frozen=True)
class _Draft:
    """A config for the answers so far, with its preview."""

    proposal: Proposal
    sections: dict[str, Section]
    unused_tables: dict[Table, str]
    questions: list[Question]
    preview: Preview


def initialize_config(path: str, config_path: str | None, encoding: str | None) -> None:
    """Writes a config for the exports at `path`, and prints it with a preview of the data.

    Args:
        path: A file, directory, glob or URI.
        config_path: The file to write, or None for the default. It must not exist.
        encoding: The encoding of text exports, or None to detect it.
    """
    output_path = Path(config_path or get_default_config_path())
    if output_path.exists():
        raise BasketryError(f"{output_path} already exists. Move it, or pass another --config.")
    base_directory = os.path.normpath(output_path.absolute().parent)
    location = path if "://" in path else os.path.normpath(Path(path).expanduser().absolute())
    try:
        settings = FileSettings(path=[location], encoding=encoding)
    except ValidationError:
        raise BasketryError(f'"{encoding}" is not an encoding. Try cp1252 or utf-16.') from None
    sources = sample_tables(_find_candidate_exports(location, base_directory), settings)
    if not sources:
        raise BasketryError(f"There is no export with any rows at {path}.")
    resolver = PathResolver(sources, _to_relative_path(location, base_directory), encoding)

    answers: dict[str, list[str]] = {}
    draft = _build_draft(resolver, answers, base_directory)
    while draft.questions and init_prompts.is_interactive():
        if (answer := init_prompts.prompt_for_answer(draft.questions[0])) is None:
            break
        answers[draft.questions[0].identifier] = answer
        draft = _build_draft(resolver, answers, base_directory)

    _print_findings(draft, resolver)
    suggested_sections = {
        name: (resolver.resolve_section(section), reason)
        for name, (section, reason) in draft.proposal.suggested_sections.items()
    }
    exclusions = _suggest_exclusions(draft.preview)
    config_text = render_config(draft.sections, draft.questions, exclusions, suggested_sections)
    Path(base_directory).mkdir(parents=True, exist_ok=True)
    output_path.write_text(config_text, encoding="utf-8")
    print_line(f"\nWrote {output_path}:\n\n{config_text}")
    _print_next_steps(draft)


def _find_candidate_exports(location: str, base_directory: str) -> list[Export]:
    """Returns the files with registered extensions or, if there are none, all files."""
    excluded_paths = [str(Path(base_directory, WORKSPACE_DIRECTORY))]
    return find_exports([location], base_directory, excluded_paths) or find_exports(
        [location], base_directory, excluded_paths, allow_any_extension=True
    )


def _to_relative_path(location: str, base_directory: str) -> str:
    """Returns `location` relative to `base_directory` if it is inside it, or else unchanged."""
    is_inside = "://" not in location and Path(location).is_relative_to(base_directory)
    return os.path.relpath(location, base_directory) if is_inside else location


def _build_draft(
    resolver: PathResolver, answers: dict[str, list[str]], base_directory: str
) -> _Draft:
    """The preview runs once no column is undecided. It may add questions about formats."""
    proposal = infer_proposal(list(resolver.sources), answers)
    sections, unused_tables = resolver.resolve_sections(proposal)
    decisions = Decisions(answers, list(proposal.questions))
    for name, section in sections.items():
        for key, _ in FORMAT_OPTIONS.values():
            if answer := answers.get(f"{name}.{key}"):
                section[key] = answer[0]
    preview = Preview() if decisions.questions else _preview_sections(sections, base_directory)
    for name, ambiguity in preview.ambiguities:
        key, options = FORMAT_OPTIONS[ambiguity]
        decisions.ask_question(Question(name, key, f"there are {ambiguity.description}", options))
    return _Draft(proposal, sections, unused_tables, decisions.questions, preview)


def _preview_sections(sections: dict[str, Section], base_directory: str) -> Preview:
    try:
        config = Config.model_validate(
            {"workspace": WORKSPACE_DIRECTORY, **sections},
            context={"config_directory": Path(base_directory)},
        )
    except ValidationError as error:
        return Preview(failures=[details["msg"] for details in error.errors()])
    return preview_ingestion(config)


def _print_findings(draft: _Draft, resolver: PathResolver) -> None:
    for table, reason in draft.unused_tables.items():
        names = ", ".join(source.name for source in resolver.sources[table][:5])
        print_line(sanitize_text(f"Not used: {names}, because {reason}."))
    for note in draft.proposal.notes:
        print_line(sanitize_text(note))
    print_preview(draft.preview)
    known_keys = {
        key for name in ("transactions", "orders") for key in draft.sections.get(name, ())
    }
    known_keys |= {question.key for question in draft.questions}
    for key, message in UNMAPPED_KEY_MESSAGES.items():
        if key not in known_keys:
            print_line(message)


def _suggest_exclusions(preview: Preview) -> list[str]:
    """Prints the names of likely non-products, and returns their ids."""
    products = list(filter(is_non_product, preview.products))[:MAX_SUGGESTED_EXCLUSIONS]
    if products:
        names = ", ".join(list(dict.fromkeys(product.name for product in products))[:12])
        print_line(sanitize_text(f"Possibly not products (see exclude_products): {names}."))
    return [product.product_id for product in products]


def _print_next_steps(draft: _Draft) -> None:
    for question in draft.questions:
        print_line(
            f'Could not infer "{question.key}" under [{question.section}]: '
            f"{describe_question(question)}."
        )
    if draft.questions:
        print_line("Set those keys, then run `basketry run`.")
    elif draft.preview.failures:
        for failure in draft.preview.failures:
            print_line(
                "\n".join(map(sanitize_text, f"Ingestion will stop: {failure}".splitlines()))
            )
        print_line("Resolve that, then run `basketry run`.")
    else:
        print_line("Next, run `basketry run`.")
