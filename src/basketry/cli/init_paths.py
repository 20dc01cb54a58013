"""Replaces the tables in inferred sections by the `path` and `sheet` that select them."""

import fnmatch
import glob
import re
from dataclasses import dataclass

from basketry.jobs.readers.headers import normalize_column_name
from basketry.jobs.readers.schema_inference.decisions import Section
from basketry.jobs.readers.schema_inference.proposal import Proposal
from basketry.jobs.readers.schema_inference.sampling import TableSource
from basketry.jobs.readers.schema_inference.tables import Table


@dataclass(frozen=True)
class PathResolver:
    """The files and sheets of each table under one location."""

    sources: dict[Table, list[TableSource]]
    location: str
    """The argument of `init`, as the config spells it."""
    encoding: str | None

    def resolve_sections(self, proposal: Proposal) -> tuple[dict[str, Section], dict[Table, str]]:
        """Returns the config's sections, and the reason for each table that they do not read."""
        line_sources = list(self.sources[proposal.sections["transactions"]["path"]])
        unused_tables = dict(proposal.unused_tables)
        names = set(map(normalize_column_name, proposal.line_column_names))
        for table in proposal.unused_tables:
            # Another export of the lines, with other unmapped columns.
            if len(names) > 1 and names <= set(map(normalize_column_name, table.header)):
                line_sources += self.sources[table]
                del unused_tables[table]
        sections = {
            name: self.resolve_section(section, line_sources if name == "transactions" else None)
            for name, section in proposal.sections.items()
        }
        # The whole location suits [transactions]: ingestion skips the other sections' files.
        if not unused_tables and "sheet" not in sections["transactions"]:
            sections["transactions"]["path"] = self.location
        return sections, unused_tables

    def resolve_section(
        self, section: Section, sources: list[TableSource] | None = None
    ) -> Section:
        """Returns `section` with the path of `sources`, by default those of its table."""
        sources = sources or self.sources[section["path"]]
        others = [
            other for group in self.sources.values() for other in group if other not in sources
        ]
        resolved: Section = {"path": _build_path_patterns(sources, others)}
        exports = {source.export for source in sources}
        is_shared = any(other.export in exports for other in others)
        if is_shared and len({source.sheet for source in sources}) == 1:
            resolved["sheet"] = sources[0].sheet
        if self.encoding:
            resolved["encoding"] = self.encoding
        resolved |= {key: value for key, value in section.items() if key != "path"}
        if "lookups" in section:
            resolved["lookups"] = list(map(self.resolve_section, section["lookups"]))
        return resolved


def _build_path_patterns(sources: list[TableSource], others: list[TableSource]) -> str | list[str]:
    """Replaces dates and numbers in the file names by wildcards, so that later files match too.

    A name is kept if its pattern would match a file of `others`.
    """
    names = {source.export.name for source in sources}
    other_names = {other.export.name for other in others} - names
    patterns = set()
    for name in names:
        directory, separator, file_name = name.rpartition("/")
        name_pattern = re.sub(r"\d([\d_-]*\d)?(?=.*\.)", "[0-9]*", glob.escape(file_name))
        pattern = glob.escape(directory + separator) + name_pattern
        is_literal = pattern == glob.escape(name) or fnmatch.filter(other_names, pattern)
        patterns.add(name if is_literal else pattern)
    return sorted(patterns) if len(patterns) > 1 else patterns.pop()
