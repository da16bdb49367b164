"""The program as a process: start-up, exit codes, signals and terminals."""

import json
import os
import signal
import subprocess
import sys

import pytest

import kdstore
from kdstore.cli import main
from tests.cli.helpers import PROGRAM, refusal, run

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")
HEAVY = {"numba", "alembic", "tqdm", "pandas", "matplotlib", "pyarrow", "chardet", "clevercsv"}


def on_a_terminal(*command):
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    shown = b""
    with subprocess.Popen(list(map(str, command)), stdout=theirs, stderr=theirs):
        os.close(theirs)
        try:
            while more := os.read(ours, 65536):
                shown += more
        except OSError:  # how Linux ends a pseudo-terminal
            pass
    os.close(ours)
    return shown.decode()


@pytest.fixture(params=["", "1"], ids=["buffered", "unbuffered"])
def long_output(request, monkeypatch, cloud, tmp_path):
    """A running query whose output is far more than a pipe holds."""
    monkeypatch.setenv("PYTHONUNBUFFERED", request.param)
    (tmp_path / "q.csv").write_text("x,y\n" + "0.5,0.5\n" * 100)
    command = [*PROGRAM, "nearest", cloud, tmp_path / "q.csv", "-k", "100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"query,")
        yield process


@pytest.mark.parametrize("verb", ["nearest", "insert"])
def test_one_point_imports_nothing_heavy(cloud, verb):
    script = (
        "import sys; from kdstore.cli import main; main(standalone_mode=False); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, verb, cloud, "--point", "0.5,0.5"]
    modules = set(subprocess.check_output(command, text=True).splitlines()[-1].split())
    assert "sqlalchemy" in modules
    assert not modules & (HEAVY | {"gzip", "kdstore.plot", "kdstore.cli.commands.keep"})


@posix
def test_a_closed_pipe_ends_quietly(long_output):
    long_output.stdout.close()
    assert (long_output.stderr.read(), long_output.wait()) == (b"", 141)


@posix
def test_ctrl_c_ends_quietly(long_output):
    long_output.send_signal(signal.SIGINT)
    assert (long_output.communicate()[1], long_output.returncode) == (b"", 130)


@posix
def test_sigterm_does_not_wait_for_a_reader_that_has_stalled(long_output):
    long_output.terminate()
    assert (long_output.wait(timeout=60), long_output.stderr.read()) == (143, b"")


# Signals itself once a temporary file exists, and again as that file is about to be removed.
SIGNALLED = """
import os, sys
from kdstore.cli import run

number, folder = int(sys.argv.pop(1)), sys.argv.pop(1)

def signal_at_the_worst_time(event, arguments):
    if event in ("os.link", "os.rename", "os.remove") and str(arguments[0]).startswith(folder):
        os.kill(os.getpid(), number)

sys.addaudithook(signal_at_the_worst_time)
run()
"""


def signalled(name, folder, line, store, **options):
    """Run a verb that writes into `folder`, which a signal stops just short of its end."""
    folder.mkdir()
    arguments = [word.format(store=store, out=folder) for word in line.split()]
    command = [sys.executable, "-c", SIGNALLED, str(getattr(signal, name).value), folder]
    return subprocess.run([*command, *arguments], input=b"x\n1\n", capture_output=True, **options)


@posix
@pytest.mark.parametrize(
    ("name", "code", "line"),
    [
        ("SIGTERM", 143, "import {out}/new.db -"),
        ("SIGTERM", 143, "export {store} {out}/points.csv"),
        ("SIGTERM", 143, "backup {store} {out}/copy.db"),
        ("SIGHUP", 129, "backup {store} {out}/copy.db"),
    ],
)
def test_a_signal_leaves_no_temporary_file(six, tmp_path, name, code, line):
    ended = signalled(name, tmp_path / "out", line, six)
    assert (ended.returncode, os.listdir(tmp_path / "out")) == (code, [])
    assert b"Traceback" not in ended.stderr


@posix
def test_under_nohup_a_hangup_changes_nothing(six, tmp_path):
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    line = "backup {store} {out}/copy.db"
    ended = signalled("SIGHUP", tmp_path / "out", line, six, preexec_fn=nohup)
    assert (ended.returncode, os.listdir(tmp_path / "out")) == (0, ["copy.db"])


@posix
def test_a_terminal_gets_a_table_and_no_control_characters(tmp_path):
    label = "a\x1b[2J\x9b\u202e\r"
    with kdstore.create(tmp_path / "s.db", 1) as store:
        store.insert([[0.0]], [label], meta=[{label: label}])
    query = [*PROGRAM, "nearest", store.path, "--point", 0]
    table, csv = on_a_terminal(*query), on_a_terminal(*query, "--format", "csv")
    jsonl = on_a_terminal(*query, "--format", "jsonl")
    assert table.startswith("query  rank")
    assert (table + csv + jsonl).replace("\r\n", "").isprintable()
    assert json.loads(jsonl)["label"] == label


@posix
def test_long_work_has_a_bar_with_a_rate_only_on_a_terminal():
    script = (
        "import time; from kdstore.cli.output.terminal import progress\n"
        "with progress('working', 'rows') as report: time.sleep(0.4); report(5, 10)"
    )
    shown = on_a_terminal(sys.executable, "-c", script)
    assert "50%" in shown and "rows/s" in shown
    assert not subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.STDOUT)


def test_the_shell_completes_verbs_and_options():
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        env = os.environ | words | {"_KDSTORE_COMPLETE": "bash_complete"}
        return subprocess.check_output(PROGRAM, env=env, text=True).split()

    assert completions("kdstore ne") == ["plain,nearest", "plain,neighbors"]
    assert completions("kdstore nearest s.db --wh") == ["plain,--where"]


def test_help_lists_every_verb_and_version_is_the_packages():
    listed = run("--help").stdout
    assert all(f"\n  {verb} " in listed for verb in main.list_commands(None))
    assert run("--version").stdout == f"kdstore {kdstore.__version__}\n"


def test_a_mistyped_verb_gets_a_suggestion():
    assert "Did you mean 'nearest'" in refusal("nerest", code=2)


@pytest.mark.parametrize(
    "line",
    [
        "nearest",
        "nearest q.csv --point 1,2",
        "nearest --point 1,2 -k 0",
        "count --point 1,2",
        "delete",
        "get",
        "insert",
        "widen",
        "explain",
        "tune -k 9-1",
        "rescale wide",
        "restore",
        "rebuild --trust backup",
    ],
)
def test_wrong_usage_exits_with_2(six, line):
    verb, *rest = line.split()
    assert "Usage" in refusal(verb, six, *rest, code=2)


@pytest.mark.parametrize("line", ["info", "check", "nearest --point 1", "insert --point 1"])
def test_a_missing_or_foreign_store_is_refused_untouched(tmp_path, line):
    path = tmp_path / "s.db"
    assert "not there" in refusal(*line.split(), path)
    assert not path.exists()
    path.write_text("x,y\n" * 500)
    assert "not a kdstore store" in refusal(*line.split(), path)
    assert path.read_text() == "x,y\n" * 500


def test_a_missing_extra_names_its_install_command(six, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert 'pip install ".[plot]"' in refusal("plot", six, "-o", tmp_path / "a.png")
