"""The tutorial and the examples in --help run, and the reference names every verb and option."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from kdstore.cli import main

ROOT = Path(__file__).parent.parent
REFERENCE = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
VERBS = {name: main.get_command(None, name) for name in main.list_commands(None)}


def section(heading):
    return re.search(
        rf"^(#+) {re.escape(heading)}\n(.*?)(?=^(?!\1#)#+ |\Z)", REFERENCE, re.M | re.S
    )


def run_line(line):
    """What a terminal shows for a `kdstore` command, or for a `printf` into a file."""
    program, *arguments = shlex.split(line)
    if program == "printf":
        text, _, path = arguments
        Path(path).write_text(text.replace("\\n", "\n"))
        return ""
    assert program == "kdstore"
    # A table is the default on a terminal.
    tables = {verb: {"form": "table"} for verb in VERBS if verb not in ("export", "explain")}
    result = CliRunner().invoke(main, arguments, default_map=tables, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return result.output


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples/cities.csv", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("verb", VERBS)
def test_the_reference_has_the_verb_and_its_options(verb):
    own = section(f"`{verb}`")
    assert own, f"docs/cli.md has no section for {verb}"
    named = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", own[2] + section("Shared options")[2]))
    options = [param for param in VERBS[verb].params if isinstance(param, click.Option)]
    assert {name for option in options for name in option.opts + option.secondary_opts} <= named


def test_the_reference_has_no_verb_that_is_gone():
    assert set(re.findall(r"^### `(\w+)`", REFERENCE, re.M)) == set(VERBS)


@pytest.mark.parametrize("verb", VERBS)
def test_the_examples_in_help_run(verb, clone):
    shutil.copy("examples/cities.csv", ".")
    for name in ("queries.csv", "held-out.csv", "fixes.csv"):
        Path(name).write_text("geonameid,lat,lon,country\n2988507,48.85,2.35,FR\n")
    Path("bottles.csv").write_text("sugar,alcohol,value\n1,9,5\n3,12,7\n")
    run_line("kdstore import wine.db bottles.csv")
    if verb != "import":
        run_line(
            "kdstore import places.db cities.csv --coords lat,lon --id geonameid --label country"
            " --history"
        )
    examples = re.findall(rf"^ +(kdstore {verb} .*)", run_line(f"kdstore {verb} --help"), re.M)
    assert examples
    for example in examples:
        run_line(example)


def test_the_tutorial_prints_what_it_says(clone):
    checker = doctest.OutputChecker()
    commands = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", TUTORIAL, re.M)
    assert commands
    for line, expected in commands:
        printed = run_line(line)
        assert checker.check_output(expected, printed, doctest.ELLIPSIS), f"{line}\n{printed}"

    python = doctest.DocTestParser().get_doctest(TUTORIAL, {}, "tutorial", None, 0)
    outcome = doctest.DocTestRunner().run(python)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_first_python_example_runs(page, clone, capsys):
    text = (ROOT / page).read_text(encoding="utf-8")
    if command := re.search(r"kdstore import [^&]*", text):
        run_line(command[0])
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    assert "'GB'" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    path = ROOT / page
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", path.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = path.parent / name if name else path
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
