"""Keep text from running as a spreadsheet formula in CSV, in a way that reading undoes.

Such text gets an apostrophe in front. So does text that already looks guarded, which is what
makes the guard reversible. Any other apostrophe, as in 's-Hertogenbosch, is left alone.
"""

import re

# An empty cell means "none", so the empty text needs a spelling of its own.
_EMPTY = "'(empty)"
_RISKY = re.compile(r"'*(?:[\t\r]|\s*[=+@-])|'+\(empty\)\Z")
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+(?:\.[0-9]+)?")


class Verbatim(list[str]):
    """For each row, CSV that is ready to be written: cells as they were read, with no new guard."""


def guard(text: str) -> str:
    """The text as it is written in a CSV cell, before quoting."""
    if _RISKY.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        return "'" + text
    return text or _EMPTY


def unguard(cell: str) -> str:
    """The text that `guard` was given."""
    if cell == _EMPTY:
        return ""
    return cell[1:] if cell.startswith("'") and _RISKY.match(cell, 1) else cell
