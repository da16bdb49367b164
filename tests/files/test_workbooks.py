"""Sheets of .xlsx workbooks."""

import datetime as dt
import io
import zipfile

import openpyxl
import pytest


def workbook(merged=(), **sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def edited(content, *changes):
    """A workbook with each (old, new) replaced in its XML."""
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        parts = {name: source.read(name).decode() for name in source.namelist()}
        for old, new in changes:
            (name,) = [name for name in parts if old in parts[name]]
            parts[name] = parts[name].replace(old, new)
        for name, text in parts.items():
            target.writestr(name, text)
    return buffer.getvalue()


def test_a_workbook_keeps_integers_text_and_dates(load):
    rows = [
        [],
        [None, "Survey"],
        [None, "id", "x", "zip", "day", "at", "ok"],
        [None, 1, 0.1, "00501", dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5), True],
    ]
    meta = {"zip": "00501", "day": "2024-01-02", "at": "2024-01-02T03:04:05", "ok": True}
    assert load(workbook(A=rows), "in.xlsx", coords="3") == [(1, [0.1], None, None, meta)]


def test_several_filled_sheets_need_a_choice(load):
    book = workbook(One=[["x"], [1]], Two=[["x"], [2]])
    assert "One, Two. Pick one with --sheet" in load.refusal(book, "in.xlsx")
    assert load(book, "in.xlsx", sheet="two")[0][1] == [2]


def test_an_error_cell_is_not_an_empty_one(load):
    book = workbook(A=[[], ["x", "label"], [1, "a"], [2, "#DIV/0!"]])
    assert "row 4: column 'label' has the error #DIV/0!" in load.refusal(book, "in.xlsx")


def test_a_merged_cell_holds_for_each_of_its_rows(load):
    rows = [["Survey"], ["label", "x"], ["oak", 1], [None, 2], [None, 3], [None, 4], ["elm", 5]]
    book = workbook(["A1:B1", "A3:A5", "A7:A8", "B7:B8"], A=[*rows, [], ["ash", 6]])
    assert [record[2] for record in load(book)] == ["oak", "oak", "oak", None, "elm", "ash"]


@pytest.mark.parametrize("row", [[3, "=A1"], ["=1+2", "=A1"]])
def test_a_formula_without_a_saved_result_is_a_bad_row(load, row):
    book = workbook(A=[["x", "label"], [1, "a"], [2, "b"], row])
    assert "row 4: cell" in (message := load.refusal(book)) and "no saved result" in message
    assert len(load(book, skip_bad_rows=True)) == 2
    assert load.report.bad_rows == 1


@pytest.mark.parametrize("result", ["b", ""])
def test_a_formula_gives_its_saved_result(load, result):
    book = edited(
        workbook(A=[["x", "label"], [1, "=A1"]]),
        ('<c r="B2">', '<c r="B2" t="str">'),
        ("</f><v />", f"</f><v>{result}</v>"),
    )
    assert load(book)[0][2] == (result or None)


LONG = "a" * 32_000


def with_shared_text(rows):
    """A workbook that holds one long label once, for all its rows."""
    cells = '<row><c><v>1</v></c><c t="s"><v>0</v></c></row>' * rows
    buffer = io.BytesIO(edited(workbook(A=[["x", "label"]]), ("</row>", f"</row>{cells}")))
    with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{LONG}</t></si></sst>")
    return buffer.getvalue()


def test_shared_text_is_read(load):
    assert [record[2] for record in load(with_shared_text(2))] == [LONG, LONG]


VAST = {
    "far cell": lambda: edited(
        workbook(A=[["x"], [1]]), ('<row r="2"><c r="A2"', '<row r="1000000"><c r="CU1000000"')
    ),
    "shared text": lambda: with_shared_text(2500),
    "merged text": lambda: workbook(["B2:B2501"], A=[["x", "label"], [1, LONG], *[[1]] * 2500]),
}


@pytest.mark.parametrize("case", VAST)
def test_a_small_workbook_that_holds_a_vast_sheet_is_refused(load, case):
    assert "200 times" in load.refusal(VAST[case]())
