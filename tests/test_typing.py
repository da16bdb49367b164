"""The docs' Python examples pass mypy, and mistakes that the types should catch do not."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("mypy")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What a page may use without making it.
GIVEN = {
    "cli.md": "import kdstore, matplotlib.axes\nax: matplotlib.axes.Axes\nstore: kdstore.Store\n"
}
# Other packages' sources would take mypy a minute. NumPy has stubs, which are always read.
CONFIG = """
[mypy]
cache_dir = .mypy_cache/examples
show_absolute_path = True
ignore_missing_imports = True
follow_imports = skip
[mypy-kdstore.*]
follow_imports = silent
ignore_missing_imports = False
"""
START = "import kdstore\nstore = kdstore.open('places.db')\n"
RIGHT = {
    "a known metric": "kdstore.create('a.db', 2, metric='cosine')",
    "the accuracy of labels": "share: float = store.evaluate([[0.0, 0.0]], ['a']).accuracy",
    "the error of values": "error: float = store.evaluate([[0.0, 0.0]], [1.5]).rmse",
}
# Each with a word of mypy's complaint.
WRONG = {
    "a misspelt metric": ("kdstore.create('a.db', 2, metric='cosin')", "cosin'"),
    "a misspelt score": ("store.evaluate([[0.0, 0.0]], ['a']).acuracy", "acuracy"),
    "a misspelt attribute": ("store.nearest([0.0, 0.0]).distance", "distance"),
}


def examples(page):
    """A page's Python as one program, since its examples build on each other."""
    text = page.read_text(encoding="utf-8")
    blocks = re.findall(r"^```(?:python|pycon)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    sources = []
    for block in blocks:
        prompts = doctest.DocTestParser().get_examples(block)
        sources += [example.source for example in prompts] or [block]
    return "".join(sources)


PROGRAMS = {page.name: GIVEN.get(page.name, "") + examples(page) for page in PAGES}
PROGRAMS |= {name: START + line for name, line in RIGHT.items()}
PROGRAMS |= {name: START + line for name, (line, _) in WRONG.items()}


@pytest.fixture(scope="module")
def complaints(tmp_path_factory):
    """mypy's errors for each program, from one run."""
    folder = tmp_path_factory.mktemp("typing")
    paths = {name: folder / f"example_{n}.py" for n, name in enumerate(PROGRAMS)}
    for name, path in paths.items():
        path.write_text(PROGRAMS[name], encoding="utf-8")
    (config := folder / "mypy.ini").write_text(CONFIG)
    command = [sys.executable, "-m", "mypy", "--config-file", config, *paths.values()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
    errors = [line for line in done.stdout.splitlines() if ": error: " in line]
    return {
        name: [line for line in errors if line.startswith(f"{path}:")]
        for name, path in paths.items()
    }


def test_the_examples_are_found():
    for page in ("README.md", "api.md", "learning.md", "tutorial.md"):
        assert "import kdstore" in PROGRAMS[page]


@pytest.mark.parametrize(
    "name", [name for name in PROGRAMS if PROGRAMS[name] and name not in WRONG]
)
def test_a_right_program_passes(name, complaints):
    assert complaints[name] == []


@pytest.mark.parametrize("name", WRONG)
def test_a_mistake_is_caught(name, complaints):
    _, word = WRONG[name]
    assert any(word in line.partition(": error: ")[2] for line in complaints[name])
