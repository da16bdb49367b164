"""The `kdstore` command: finds a verb, and turns what it raises into a message and an exit code."""

import importlib
import io
import os
import signal
import sys
from typing import Any

import click

from kdstore import __version__
from kdstore.cli.output.terminal import printable
from kdstore.errors import KdstoreError, suggestion

# The verbs under each heading of --help.
SECTIONS = {
    "Write": ["create", "import", "insert", "update", "delete"],
    "Search": ["nearest", "neighbors", "within", "count", "join", "box", "get"],
    "Link": ["pairs", "groups", "graph"],
    "Learn": [
        *("classify", "regress", "tune", "evaluate"),
        *("suspects", "novelty", "outliers", "rescale"),
    ],
    "See": ["info", "explain", "tree", "plot"],
    "History": ["log", "diff", "tag", "undo", "revert", "forget", "history"],
    "Keep": ["export", "backup", "restore", "check", "index", "rebuild", "compact", "widen"],
}
# Each section is a module of `commands`, which is imported only when one of its verbs runs.
MODULES = {verb: heading.lower() for heading, verbs in SECTIONS.items() for verb in verbs}

# What a shell reports for a program ended by SIGINT or SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141


class LazyGroup(click.Group):
    """A group that loads its verbs on demand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = importlib.import_module(f"kdstore.cli.commands.{MODULES[cmd_name]}")
        return getattr(module, "import_" if cmd_name == "import" else cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in MODULES and not ctx.resilient_parsing:
            ctx.fail(f"there is no verb {args[0]!r}.{suggestion(args[0], MODULES)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, MODULES))
        for heading, verbs in SECTIONS.items():
            rows = [
                (verb.ljust(width), command.get_short_help_str(formatter.width))
                for verb in verbs
                if (command := self.get_command(ctx, verb))
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        _buffer_stdout()
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()  # so that a closed pipe or a full disk is met here, not at exit
        except KeyboardInterrupt:
            _flush_or_abandon_stdout()
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            _flush_or_abandon_stdout()
            ctx.exit(PIPE_CLOSED)
        except (KdstoreError, OSError, UnicodeError) as error:
            _flush_or_abandon_stdout()
            lines = map(printable, str(error).split("\n"))
            raise click.ClickException("\n".join(lines)) from error
        except MemoryError as error:
            raise click.ClickException("out of memory; ask for fewer results at once") from error
        except SystemExit:
            _abandon_stdout()  # a reader that has stalled must not keep this process alive
            raise
        return result


def exit_on_signals() -> None:
    """Let SIGTERM and SIGHUP unwind as Ctrl-C does, so that temporary files are removed."""
    exiting = False

    def exit_once(number: int, frame: object) -> None:
        nonlocal exiting
        if not exiting:  # `timeout` and systemd send two, and the second must not stop the cleanup
            exiting = True
            sys.exit(128 + number)

    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number and signal.getsignal(number) == signal.SIG_DFL:  # under nohup it stays ignored
            signal.signal(number, exit_once)


def _buffer_stdout() -> None:
    """Under PYTHONUNBUFFERED a write can stop short in silence; a buffered one ends or raises."""
    if sys.stdout is None or isinstance(sys.stdout.buffer, io.RawIOBase):
        target = os.open(os.devnull, os.O_WRONLY) if sys.stdout is None else sys.stdout.fileno()
        sys.stdout = open(target, "w", encoding="utf-8", closefd=False)  # noqa: SIM115


def _flush_or_abandon_stdout() -> None:
    """Python flushes stdout once more as it exits, and would complain if that failed."""
    try:
        sys.stdout.flush()
    except OSError:
        _abandon_stdout()


def _abandon_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(
    "kdstore",
    cls=LazyGroup,
    subcommand_metavar="VERB STORE [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="`kdstore VERB --help` gives a verb's options and an example.",
)
@click.version_option(__version__, prog_name="kdstore", message="%(prog)s %(version)s")
def main() -> None:
    """Exact nearest neighbours over labelled points, kept in one SQLite file.

    \b
    Example:
      kdstore import places.db cities.csv --coords lat,lon --id geonameid --label country
      kdstore nearest places.db --point 48.86,2.29 -k 3
    """
