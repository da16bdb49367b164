"""Find a table's columns from what a user typed: names, numbers from 1, and ranges."""

import re
from collections import defaultdict
from collections.abc import Sequence

from kdstore.errors import suggestion
from kdstore.files.messages import FileError, listed, shown
from kdstore.files.table import InputTable
from kdstore.store.validation.tables import fold

Spec = str | int | Sequence[str | int]
_RANGE = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")


def spec_parts(spec: Spec | None) -> list[str | int]:
    """The items of "lat,lon", or of a list."""
    if isinstance(spec, str):
        return [part.strip() for part in spec.split(",")]
    return [] if spec is None else [spec] if isinstance(spec, int) else list(spec)


class ColumnNames:
    """A table's columns by name. An exact match wins; else case and spacing don't matter."""

    def __init__(self, table: InputTable) -> None:
        self.titles = table.titles(range(len(table.names)))
        self._exact, self._folded = defaultdict(list), defaultdict(list)
        for i, title in enumerate(self.titles):
            self._exact[title].append(i)
            self._folded[fold(title)].append(i)

    def find(self, name: str) -> int | None:
        """The column with this name, if there is one."""
        found = self._exact.get(name) or self._folded.get(fold(name))
        if found and len(found) > 1:
            raise FileError(
                f"columns {found[0] + 1} and {found[1] + 1} are both called {shown(name)}. "
                "Rename one, or use --no-header if the first row is data"
            )
        return found[0] if found else None

    def find_all(self, names: Sequence[str] | None) -> list[int] | None:
        """The columns with these names, if each has its own."""
        found = [column for name in names or () if (column := self.find(name)) is not None]
        return found if names and len(set(found)) == len(names) else None

    def choose(self, spec: Spec, flag: str) -> list[int]:
        """The columns that an option names. "none" names no column."""
        if isinstance(spec, str):
            if (whole := self.find(spec)) is not None:
                return [whole]
            if fold(spec) in ("", "none"):
                return []
        chosen = [column for part in spec_parts(spec) for column in self._part(part, flag)]
        if len(set(chosen)) < len(chosen):
            raise FileError(f"{flag} names a column twice")
        return chosen

    def _part(self, part: str | int, flag: str) -> Sequence[int]:
        if isinstance(part, str) and (column := self.find(part)) is not None:
            return [column]
        if numbers := _RANGE.fullmatch(str(part)):
            first, last = int(numbers[1]), int(numbers[2] or numbers[1])
            if not 1 <= first <= last <= len(self.titles):
                raise FileError(
                    f"{flag} {part} is not within its columns, which go from 1 to "
                    f"{len(self.titles)}"
                )
            return range(first - 1, last)
        hint = suggestion(str(part), self.titles)
        raise FileError(
            f"there is no column {shown(part)} for {flag}; it has {listed(self.titles)}.{hint}"
        )
