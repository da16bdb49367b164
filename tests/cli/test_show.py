import shutil

import pytest

import kdstore
from tests.cli.helpers import objects, refusal, rows, run


def test_tree_prints_the_textbook_tree(six):
    assert run("tree", six).stdout.splitlines() == [
        "x = 7 at (7, 2), over 4 leaves",
        "├─ y = 4 at (5, 4), over 2 leaves",
        "│  ├─ leaf (2, 3)",
        "│  └─ leaf (4, 7)",
        "└─ y = 6 at (9, 6), over 2 leaves",
        "   ├─ leaf (8, 1)",
        "   └─ empty",
    ]
    assert len(run("tree", six, "--depth", 2).stdout.splitlines()) == 3


def test_explain_shows_each_improvement(six):
    steps = objects("explain", six, "--point", "2,4.5")
    best = [round(step["distance"], 3) for step in steps if step["kind"] == "improve"]
    assert best == [3.202, 3.041, 1.5]
    assert "prune" in run("explain", six, "--point", "2,4.5").stdout


def test_info_in_a_pipe_and_as_a_table(six):
    assert {"name": "points", "value": "6"} in rows("info", six)
    assert "axes        x, y\n" in run("info", six, "--format", "table").stdout


@pytest.mark.parametrize(
    ("name", "options", "mark"),
    [
        ("a.png", ["--splits", "--regions", "--point", "2,4.5", "--axes", "y,1"], b"PNG"),
        ("a.svg", ["--where", "size>1"], b"<svg"),
        ("a.pdf", ["--tune", "-k", 3], b"%PDF"),
    ],
)
def test_plot_writes_the_format_of_the_name(six, tmp_path, name, options, mark):
    run("plot", six, "-o", tmp_path / name, *options)
    assert mark in (tmp_path / name).read_bytes()[:500]


def test_plot_never_overwrites_a_store(six, tmp_path):
    store = shutil.copy(six, tmp_path / "store.png")
    assert "open store" in refusal("plot", store, "-o", store)
    assert ".png" in refusal("plot", store, "-o", six)
    assert "an SQLite file" in refusal("plot", six, "-o", store)
    run("check", store)
    run("check", six)


@pytest.mark.parametrize("verb", [["plot", "-o"], ["tune", "--plot"]], ids=["plot", "tune"])
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_an_image_is_never_written_through_a_link_to_a_stores_files(six, tmp_path, verb, suffix):
    link = tmp_path / "link.png"
    with kdstore.open(six) as store:
        store.insert([0, 0])
        link.symlink_to(f"{six}{suffix}")
        assert "open store" in refusal(*verb, link, six)
        assert (len(store), store.check()) == (7, [])
