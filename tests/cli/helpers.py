"""Running the command line, in this process or in a new one."""

import csv
import io
import json
import sys

from click.testing import CliRunner

import kdstore
from kdstore.cli import main

PROGRAM = [sys.executable, "-m", "kdstore"]


def run(*arguments, code=0, stdin=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def refusal(*arguments, code=1):
    result = run(*arguments, code=code)
    assert not result.stdout
    return result.stderr


def objects(*arguments, stdin=None):
    lines = run(*arguments, "--format", "jsonl", stdin=stdin).stdout.splitlines()
    return [json.loads(line) for line in lines]


def rows(*arguments, stdin=None):
    return list(csv.DictReader(io.StringIO(run(*arguments, stdin=stdin).stdout)))


def ids(*arguments):
    return [found["id"] for found in objects(*arguments)]


def stored(path):
    with kdstore.open(path) as store:
        return [id_ for records in store.scan() for id_ in records.ids.tolist()]
