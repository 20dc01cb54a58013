"""Asks the user at a terminal about the config keys that inference cannot decide."""

import re
import sys

from basketry.console import print_line
from basketry.jobs.readers.schema_inference.decisions import Question
from basketry.text import sanitize_text


def is_interactive() -> bool:
    """Whether both stdin and stdout are terminals."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())


def prompt_for_answer(question: Question) -> list[str] | None:
    """Returns the chosen options, or None if the user enters nothing."""
    print_line(sanitize_text(f'\n"{question.key}" under [{question.section}]: {question.reason}.'))
    options = dict(enumerate(question.options, 1))
    for number, option in options.items():
        print_line(sanitize_text(f"  {number}. {option or '(blank)'}"))
    if question.is_optional:
        print_line("  0. none of these")
    request = "Numbers, separated by commas" if question.allows_several else "Number"
    while True:
        try:
            reply = input(f"{request} (Enter to decide later): ").strip()
        except EOFError:
            return None
        if not reply:
            return None
        if reply == "0" and question.is_optional:
            return []
        words = re.split(r"[,\s]+", reply)
        is_valid = set(words) <= set(map(str, options))
        if is_valid and (question.allows_several or len(words) == 1):
            return [options[int(word)] for word in dict.fromkeys(words)]
        print_line(f"Expected a number from 1 to {len(options)}.")
