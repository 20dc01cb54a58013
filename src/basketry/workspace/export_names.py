"""Updates the export names in a file manifest after its workspace was moved or copied.

An export's name is its path relative to the workspace's parent directory or, outside of that, its
absolute path. Under a new name, a file that has also changed would be ingested as an addition.
"""

from collections.abc import Mapping, Sequence
from glob import has_magic
from itertools import takewhile
from pathlib import Path, PurePosixPath


def rename_moved_exports[State](
    states_by_name: Mapping[str, State], patterns: Sequence[str], base_directory: Path
) -> dict[str, State]:
    """Returns `states_by_name`, with the name that each export has under the present config.

    A name that is outside of all `patterns` is matched to a pattern by its last literal component:
    for `/new/exports/*.csv`, `/old/exports/a.csv` becomes `/new/exports/a.csv`.
    """
    roots = [_get_literal_root(pattern) for pattern in patterns if "://" not in pattern]
    renamed = dict(states_by_name)
    for name in states_by_name:
        path = PurePosixPath(base_directory, name)
        if "://" in name or any(path.is_relative_to(root) for root in roots):
            continue
        candidates = [
            root.joinpath(*path.parts[index + 1 :])
            for root in roots
            for index in reversed(range(len(path.parts)))
            if path.parts[index] == root.name
        ]
        if candidates:
            location = next((path for path in candidates if path.exists()), candidates[0])
            new_name = str(location).removeprefix(f"{base_directory}/")
            if new_name not in renamed:
                renamed[new_name] = renamed.pop(name)
    return renamed


def _get_literal_root(pattern: str) -> Path:
    """Returns the part of `pattern` before its first wildcard. An existing path is literal."""
    path = Path(pattern)
    existing = next(parent for parent in (path, *path.parents) if parent.exists())
    parts = path.relative_to(existing).parts
    return existing.joinpath(*takewhile(lambda part: not has_magic(part), parts))
