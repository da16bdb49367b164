"""Look over a sheet's XML for what calamine doesn't tell before it has loaded all of it.

Calamine makes a full grid, with a copy of a shared text for each cell that uses it, and gives a
formula without a saved result as an empty cell.
"""

import functools
import posixpath
from array import array
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

from kdstore.files.limits import ExpansionLimit

CELL_BYTES = 32  # in calamine's grid


def sheet_parts(archive: ZipFile) -> dict[str, str]:
    """The name of each sheet, and of the member of the archive that holds it."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): posixpath.join("/xl", link.attrib["Target"]) for link in links}
    return {
        sheet.attrib["name"]: targets[link][1:].replace("xl/xl/", "xl/")
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("*/{*}sheet")
        for attribute, link in sheet.items()
        if attribute.endswith("}id") and link in targets
    }


def survey_sheet(archive: ZipFile, part: str, limit: ExpansionLimit) -> "SheetSurvey":
    """Look over one sheet, and count towards `limit` what loading it would take."""
    members = {name.lower(): name for name in archive.namelist()}
    survey = SheetSurvey(_text_offsets(archive, members.get("xl/sharedstrings.xml")), limit)
    parser = expat.ParserCreate()
    parser.StartElementHandler = survey.start_element
    parser.CharacterDataHandler = survey.text.append
    parser.ParseFile(archive.open(members[part.lower()]))
    survey.end_cell()
    return survey


def _text_offsets(archive: ZipFile, member: str | None) -> Sequence[int]:
    """Where each shared text starts in its XML, and where the last one ends."""
    offsets = array("q")
    parser = expat.ParserCreate()

    def start_element(name: str, _: object) -> None:
        if _tag(name) == "si":
            offsets.append(parser.CurrentByteIndex)

    if member:
        parser.StartElementHandler = start_element
        parser.ParseFile(archive.open(member))
        offsets.append(archive.getinfo(member).file_size)
    return offsets


@functools.lru_cache(256)
def _tag(name: str) -> str:
    return name.rpartition(":")[2]


@functools.lru_cache(1 << 14)
def _column_number(letters: str) -> int:
    return functools.reduce(lambda number, letter: 26 * number + int(letter, 36) - 9, letters, 0)


class SheetSurvey:
    """How far a sheet's values and formulas reach from A1, and which formulas have no result."""

    def __init__(self, text_offsets: Sequence[int], limit: ExpansionLimit) -> None:
        self.height = self.width = 0
        self.unsaved: dict[int, str] = {}  # by row, the first such cell
        self.text: list[str] = []  # since the last value began
        self._text_offsets = text_offsets
        self._limit = limit
        self._row = self._column = 0
        self._cell: dict[str, str] = {}  # the attributes of the cell that is being read
        self._parts = ""  # and the tags that it holds

    def start_element(self, name: str, attributes: dict[str, str]) -> None:
        """Take the next tag. For speed no end tag is handled: a cell ends where another starts."""
        tag = _tag(name)
        if tag in ("v", "f", "is"):
            self._parts += tag
            self.text.clear()
            return
        self.end_cell()
        if tag == "c":
            self._cell = attributes
            self._column += 1
            if place := attributes.get("r"):
                letters = place.rstrip("0123456789")
                self._row, self._column = int(place[len(letters) :]), _column_number(letters)
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0

    def end_cell(self) -> None:
        """Count the cell that was being read, if it holds anything."""
        parts, self._parts = self._parts, ""
        if not parts:
            return
        if self._row > self.height or self._column > self.width:
            before = self.height * self.width
            self.height, self.width = max(self.height, self._row), max(self.width, self._column)
            self._limit.add(CELL_BYTES * (self.height * self.width - before))
        kind = self._cell.get("t")
        if kind == "s" and (value := "".join(self.text).strip()):
            self._limit.add(self._text_offsets[int(value) + 1] - self._text_offsets[int(value)])
        elif parts == "f" or (parts == "fv" and kind != "str" and not "".join(self.text).strip()):
            self.unsaved.setdefault(self._row, self._cell.get("r") or str(self._column))
