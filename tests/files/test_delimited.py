"""Delimited text, as people save it."""

import gzip
import io

import numpy as np
import pytest

import kdstore
from kdstore.files import import_file
from kdstore.files.readers import decoding

CLEAN = (
    "id,lat,lon,label,name,zip,people\n"
    "1,47.37,8.54,CH,Zürich,00501,421878\n"
    "2,-22.57,17.08,NA,Windhoek,10005,268132\n"
    "3,-23.5,-46.625,BR,São Paulo,01000,12400232\n"
)
RECORDS = [
    (1, [47.37, 8.54], "CH", None, {"name": "Zürich", "zip": "00501", "people": 421878}),
    (2, [-22.57, 17.08], "NA", None, {"name": "Windhoek", "zip": "10005", "people": 268132}),
    (3, [-23.5, -46.625], "BR", None, {"name": "São Paulo", "zip": "01000", "people": 12400232}),
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "white space": CLEAN.replace("São Paulo", '"São Paulo"').replace(",", " \t "),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": QUOTED.replace(".", ","),
    "sep line": "sep=;\n" + EUROPEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without BOM": CLEAN.encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Places, 2024\n\n" + CLEAN,
    "padded title": "Places;;;;;;\nRows:;3;;;;;\n;;;;;;\n" + EUROPEAN,
    "comments": "# made by hand\n# on Monday\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces around quotes": QUOTED.replace(",", " , "),
    "letter case": CLEAN.replace("id,lat,lon,label", "ID,Lat,LON,Label"),
    "quotes": QUOTED,
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "empty first column": "".join("," + line for line in CLEAN.splitlines(True)),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.fixture(params=["one block", "tiny blocks"])
def blocks(request, monkeypatch):
    if request.param == "tiny blocks":
        monkeypatch.setattr(decoding, "_BLOCK", 150)


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_gives_the_same_store(load, form):
    assert load(FORMS[form], coords="lat,lon") == RECORDS


def test_a_stream_is_read_like_a_file(records_of):
    with kdstore.create(":memory:", ["lat", "lon"]) as store:
        import_file(store, io.BytesIO(gzip.compress(EUROPEAN.encode("utf-16"))))
        assert records_of(store) == RECORDS


@pytest.mark.parametrize(
    "text",
    ["1,5;2,5\n3,5;4\n", "1.5 2.5\n  3.5\t4\n", "1.5,2.5\n3.5,4\n", "scan\n1.5 2.5\n3.5 4\n"],
)
def test_a_file_without_a_header_loses_no_row(load, text):
    assert [record[1] for record in load(text)] == [[1.5, 2.5], [3.5, 4]]


@pytest.mark.parametrize("cell", ["3;5", "a|7", "a\x85b\u2028c"])
def test_marks_in_cells_are_not_taken_for_the_delimiter(load, cell):
    assert [record[2] for record in load(f"x,label\n1,{cell}\n2,{cell}\n")] == [cell, cell]


def test_quoted_cells_keep_their_content_across_blocks(load, blocks):
    label = ' a, "b" \r\n' * 40
    assert [record[2] for record in load('x,label\n1,a\n2,"b\n3,c\n"\n4,d')] == [
        "a",
        "b\n3,c\n",
        "d",
    ]
    text = "x,label\n" + ('1,"' + label.replace('"', '""') + '"\n') * 5
    assert [record[2] for record in load(text)] == [label] * 5
    assert "line 207" in load.refusal(text + "oops,a\n")


def test_coordinates_equal_float_of_the_cell(load):
    rng = np.random.default_rng(0)
    plain = [f"{x:.25g}" for x in rng.normal(size=500) * 10.0 ** rng.integers(-300, 100, 500)]
    plain += ["9007199254740993", "123456789012345678901234567890", "5e-324", "-0.0"]
    for cells in (plain, ["-0", "1"], ["+1.5", ".5", "5.", "007", "1E3"]):
        found = [record[1][0] for record in load("x\n" + "\n".join(cells))]
        assert list(map(float.hex, found)) == [float(cell).hex() for cell in cells]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("9,,1.5", "column 'x' is empty"),
        ("9,1.5,n/a", "column 'y' has 'n/a'"),
        ("9,1.5,inf", "'inf'"),
        ("9,1_0,2", "'1_0'"),
        ("9,1.5", "2 cells where the table has 3"),
        ("9,1.5,2,3", "4 cells where the table has 3"),
        ('9,"1.5,2', "quote is not closed"),
        ('9,"1,5",2', "--decimal"),
        (",1.5,2", "is empty, and it is the id"),
        ("9,1e200,2", "1e+200"),
    ],
)
def test_a_bad_row_is_named_and_can_be_skipped(load, blocks, row, cause):
    rows = [f"{key},0.5,1.5" for key in range(10, 50)]
    text = "\n".join(["id,x,y", *rows[:30], row, *rows[30:]])
    message = load.refusal(text)
    assert "in.csv, line 32" in message and cause in message and "--skip-bad-rows" in message
    assert [record[0] for record in load(text, skip_bad_rows=True)] == list(range(10, 50))
    assert load.report.bad_rows == 1 and any("line 32" in note for note in load.notes)


@pytest.mark.parametrize("total", ["Total,4,6", "TOTAL,,"])
def test_a_row_of_totals_is_no_point(load, total):
    text = f"id,x,y\n1,1,2\n2,3,4\n{total}\n"
    assert "line 4" in load.refusal(text)
    assert [record[0] for record in load(text, skip_bad_rows=True)] == [1, 2]


def test_total_may_be_a_name(load):
    assert load("label,x,y\nShell,1,2\nEsso,3,4\nTotal,5,9\n")[2][2] == "Total"


def test_a_ragged_first_row_is_not_taken_for_a_title(load):
    assert "line 1" in load.refusal("1,2\n1,2,3\n4,5,6\n7,8,9\n")


def test_a_comma_that_may_mark_thousands_needs_the_flag(load):
    text = "x\ty\n1,234\t5\n"
    assert "--decimal" in load.refusal(text)
    assert load(text, decimal=",")[0][1] == [1.234, 5]
    assert "'1.234'" in load.refusal("x;y\n1,5;1.234\n")


def test_a_header_of_numbers_needs_the_flag(load):
    text = "0,1,2\n0.5,1.5,2.5\n3.5,4.5,5.5\n"
    assert "--header" in load.refusal(text)
    assert len(load(text, header=True)) == 2
    assert len(load(text, header=False)) == 3
    assert "--header" in load.refusal("name,2019,2020\nA,1,2\nB,3,4\n", coords="2-3")


def test_a_file_with_only_a_header_adds_nothing(load):
    assert load("id,lat,lon\n") == []
    assert len(load.again("id,lat,lon\nA,1,2\n")) == 1
    assert len(load.again("id,lat,lon\n")) == 1
    assert "empty" in load.refusal("")


def test_a_file_of_only_bad_rows_is_refused(load):
    assert "2 of its 2 rows" in load.refusal("x,name\n1,a\n2,b\n", skip_bad_rows=True)


LONE_QUOTES = ['1,"alfa,10.5,20.5', "2,beta,11.5,21.5", '3,gama",12.5,22.5', "4,delta,13.5,23.5"]


@pytest.mark.parametrize("delimiter", ["\t", " ", " \t"])
@pytest.mark.parametrize("third", ['gama"', '"gama', "gama", '"ga"ma'])
def test_a_lone_quote_between_tabs_or_spaces_is_a_letter(load, blocks, delimiter, third):
    text = "\n".join(LONE_QUOTES).replace(",", delimiter).replace('gama"', third)
    assert [record[:3] for record in load(text, id=1, label=2)] == [
        (1, [10.5, 20.5], '"alfa'),
        (2, [11.5, 21.5], "beta"),
        (3, [12.5, 22.5], third),
        (4, [13.5, 23.5], "delta"),
    ]


def test_a_cell_between_tabs_may_still_have_several_lines(load):
    assert load('x\tlabel\ty\n1\t"a\nb"\t2\n') == [(0, [1, 2], "a\nb", None, {})]


def test_a_quote_never_swallows_rows_between_commas(load):
    text = "\n".join(["id,label,x,y", *LONE_QUOTES])
    assert "line 2: a quote is not closed" in load.refusal(text)
    assert [record[0] for record in load(text, skip_bad_rows=True)] == [2, 3, 4]
    assert load.report.bad_rows == 1


@pytest.mark.parametrize("header", [False, None])
def test_a_row_that_starts_with_a_hash_is_a_point(load, header):
    records = load("# survey\n#1,1.5,2.5\n#2,1,2\nA3,5,6\n", id=1, header=header)
    assert [record[0] for record in records] == ["#1", "#2", "A3"]


def test_a_mesh_is_refused_by_name(load):
    text = "ply\nformat ascii 1.0\nend_header\n" + "0.5 1.5 2.5\n" * 3 + "3 0 1 2\n" * 4
    assert "PLY" in load.refusal(text, skip_lines=3, skip_bad_rows=True)


@pytest.mark.parametrize("bad", ["a,1", "1", "300,1"])
def test_skipping_most_rows_is_refused(load, bad):
    text = f"x,y\n1,1\n2,2\n{bad}\n{bad}\n{bad}\n"
    keywords = {"skip_bad_rows": True, "dtype": "uint8", "delimiter": ","}
    assert "3 of its 5 rows are bad" in load.refusal(text, **keywords)
