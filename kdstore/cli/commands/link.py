"""The verbs that link stored points to each other: pairs, groups and graph."""

from typing import Any

import click
import numpy as np

from kdstore import Store
from kdstore.cli import options
from kdstore.cli.options import POSITIVE
from kdstore.cli.output.formats import Chunk, Output
from kdstore.cli.output.points import write_rows
from kdstore.cli.output.terminal import counted, note


@click.command()
@options.store_snapshot
@options.radius(required=True)
@options.limit
@options.around_stored
@options.output
def pairs(store: Store, out: Output, **search: Any) -> None:
    """List each pair of close points once, closest first.

    \b
    Example:
      kdstore pairs places.db --radius 1
    """
    found = store.pairs(**search)
    (id_a, id_b), (label_a, label_b) = found.ids.T, found.labels.T
    columns: Chunk = {"id_a": id_a, "id_b": id_b, "distance": found.distances}
    write_rows(out, columns | {"label_a": label_a, "label_b": label_b}, id_a)


@click.command()
@options.store_snapshot
@options.radius(required=True)
@options.around_stored
@options.output
def groups(store: Store, out: Output, **search: Any) -> None:
    """List the sets of points that are linked within a radius, largest first.

    \b
    Example:
      kdstore groups places.db --radius 2
    """
    found = store.groups(**search)
    sizes = np.array(list(map(len, found)), np.int64)
    ids = np.concatenate(found) if found else sizes
    numbers = np.arange(len(sizes)).repeat(sizes)
    write_rows(out, {"group": numbers, "size": sizes[numbers], "id": ids}, ids)
    note(f"found {counted(len(found), 'group')}")


@click.command()
@options.store_snapshot
@click.option("-k", "--k", type=POSITIVE, metavar="N", help="Link each point to its N nearest.")
@options.radius(required=False)
@options.around_stored
@options.output
def graph(store: Store, out: Output, **search: Any) -> None:
    """List the edges from each point to its k nearest, or to those within a radius.

    \b
    Example:
      kdstore graph places.db -k 3 -o edges.csv
    """
    matrix, ids = store.graph(**search)
    sources = ids.repeat(np.diff(matrix.indptr))
    columns = {"source": sources, "target": ids[matrix.indices], "distance": matrix.data}
    write_rows(out, columns, sources)
