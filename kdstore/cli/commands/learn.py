"""The verbs that predict and score: classify, regress, tune, evaluate, suspects and rescale."""

from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from kdstore import Store
from kdstore.cli import options
from kdstore.cli.options import NUMBERS, PATH, POSITIVE, TARGET, WEIGHTS, ListOf, Options, StoreFile
from kdstore.cli.output.formats import PLACES, Chunk, Output
from kdstore.cli.output.image import ImageFile
from kdstore.cli.output.reports import report_scores, report_tuning
from kdstore.cli.output.terminal import counted, note, progress
from kdstore.cli.queries import (
    QueryBatch,
    QuerySource,
    coords_option,
    keep_option,
    match_option,
    query_source,
    rows_at_once,
)
from kdstore.errors import InputError
from kdstore.learning import Scores, merge_scores
from kdstore.typing import Target

_target_option = click.option(
    "--target",
    type=TARGET,
    help="What to predict.  [default: the label, if there is one]",
)


@click.command()
@options.store_snapshot
@query_source
@options.voting
@click.option("--proba", is_flag=True, help="Also give each class's share of the vote.")
@options.where
@options.workers
@keep_option
@options.output
def classify(
    store: Store,
    source: QuerySource,
    rule: Options,
    proba: bool,
    keep_columns: bool,
    out: Output,
    **search: Any,
) -> None:
    """Predict each query's label by the vote of its neighbours.

    \b
    Example:
      kdstore classify places.db --point 50.0,1.0 -k 3
      kdstore classify places.db queries.csv --weights distance --proba --format jsonl
    """
    classes = store.classes if proba else np.empty(0)

    def answer(queries: QueryBatch) -> Iterator[Any]:
        voting: Options = {**rule, **search, "match": queries.match}
        chunk: Chunk = {"label": store.classify(queries.points, **voting)}
        if proba:
            chunk |= _shares(classes, store.proba(queries.points, **voting), out.form)
        yield queries.with_answers(chunk, "predicted_")

    source = source.keeping(out) if keep_columns else source
    out.write(source.answers(store, answer, rows_at_once(store.dims + len(classes))))


def _shares(classes: Any, shares: Any, form: str) -> Chunk:
    """Flat formats have a column for every class. Others name the classes that got a vote."""
    names = [str(label) for label in classes.tolist()]
    if form in ("csv", "parquet", "gpkg"):
        return {f"p({name})": column for name, column in zip(names, shares.T, strict=True)}
    voted: list[dict[str, float]] = [{} for _ in shares]
    rows, places = np.nonzero(shares)
    order = np.argsort(-shares[rows, places], kind="stable")
    rows, places = rows[order], places[order]
    for row, at, share in zip(rows, places, shares[rows, places].tolist(), strict=True):
        voted[row][names[at]] = share
    if form == "table":
        return {"proba": [", ".join(f"{n} {s:.1%}" for n, s in row.items()) for row in voted]}
    return {"proba": voted}


@click.command()
@options.store_snapshot
@query_source
@options.voting
@options.where
@options.workers
@keep_option
@options.output
def regress(
    store: Store, source: QuerySource, rule: Options, keep_columns: bool, out: Output, **search: Any
) -> None:
    """Predict each query's value as the mean of its neighbours'.

    \b
    Example:
      kdstore regress wine.db bottles.csv -k 10 --weights distance
    """

    def answer(queries: QueryBatch) -> Iterator[Any]:
        values = store.regress(queries.points, match=queries.match, **rule, **search)
        yield queries.with_answers({"value": values}, "predicted_")

    source = source.keeping(out) if keep_columns else source
    out.write(source.answers(store, answer, rows_at_once(store.dims)))


@click.command()
@options.store_to_change
@options.at
@options.group(
    "plan",
    k=click.option("-k", "--k", type=ListOf(POSITIVE), help="As in 1-9,15.  [default: 1-30]"),
    radius=click.option("-r", "--radius", type=NUMBERS, help="Radii to try."),
    p=click.option("-p", "--p", type=NUMBERS, help="Minkowski orders to try, as in 1,2,inf."),
    weights=click.option("--weights", type=ListOf(WEIGHTS), help="uniform, distance, or both."),
    target=_target_option,
    folds=click.option(
        "--folds",
        type=click.IntRange(min=2),
        metavar="N",
        help="Hold out N shuffled, stratified folds.  [default: each point alone]",
    ),
    group=click.option(
        "--group", metavar="FIELD", help="Hold out together what shares this field, or `point`."
    ),
    sample=click.option("--sample", type=POSITIVE, metavar="N", help="Score only N points."),
    seed=click.option("--seed", type=int, metavar="N", help="For folds and sample.  [default: 0]"),
)
@click.option("--save", is_flag=True, help="Keep the winner as the default for predictions.")
@click.option("--plot", type=PATH, metavar="IMAGE", help="Also draw the scores.")
@options.where
@options.workers
@options.output_format
def tune(
    store_file: StoreFile,
    plan: Options,
    save: bool,
    plot: str | None,
    where: tuple[str],
    workers: int | None,
    form: str,
) -> None:
    """Choose k, radius, p and weights by cross-validation.

    \b
    Example:
      kdstore tune places.db -k 1-9 --weights uniform,distance --folds 5 --save
    """
    with store_file.open(readonly=not save) as store:
        image = None if plot is None else ImageFile(plot)
        with progress("tuning", "points") as report:
            tuning = store.tune(**plan, where=where, workers=workers, save=save, progress=report)
        if image:
            image.draw_tuning(tuning)
        report_tuning(tuning, form, store.unit, saved=save, grouped="group" in plan)


@click.command()
@options.store_snapshot
@click.argument("file", type=PATH)
@options.voting
@_target_option
@options.where
@match_option
@options.workers
@options.output_format
@options.group(
    "columns",
    coords=coords_option,
    label=click.option("--label", metavar="COLUMN", help="FILE's column of true labels."),
    value=click.option("--value", metavar="COLUMN", help="FILE's column of true values."),
)
@options.reading
def evaluate(
    store: Store,
    file: str,
    rule: Options,
    target: Target | None,
    form: str,
    columns: Options,
    reading: Options,
    match: tuple[str, ...],
    **search: Any,
) -> None:
    """Score predictions against the true labels or values in FILE.

    Labels get accuracy, precision, recall and a confusion matrix; values get RMSE, MAE and R².

    \b
    Example:
      kdstore evaluate places.db held-out.csv -k 3
    """
    if target is None and ("label" in columns) != ("value" in columns):
        target = "label" if "label" in columns else "value"

    def answer(queries: QueryBatch) -> Iterator[Scores]:
        if not len(queries.points):
            raise InputError(f"{file} has no rows to score")
        only_values = queries.labels is None and queries.values is not None
        chosen = store.choose_target(target, prefer="value" if only_values else "label")
        truth = queries.labels if chosen == "label" else queries.values
        if truth is None:
            raise InputError(f"{file} has no column of true {chosen}s; name it with --{chosen}")
        yield store.evaluate(
            queries.points, truth, target=chosen, match=queries.match, **rule, **search
        )

    source = QuerySource(file, None, reading, columns, match, truth=True)
    report_scores(merge_scores(list(source.answers(store, answer, rows_at_once(store.dims)))), form)


@click.command()
@options.store_snapshot
@options.voting
@click.option("--limit", type=POSITIVE, metavar="N", help="Only the worst N.")
@options.where
@options.workers
@options.output
def suspects(store: Store, rule: Options, limit: int | None, out: Output, **search: Any) -> None:
    """List the points whose neighbours vote for another label, worst first.

    --where chooses the points to examine; every labelled point votes.

    \b
    Example:
      kdstore suspects places.db -k 7 --limit 10
    """
    with progress("voting", "points") as report:
        found = store.suspects(**rule, **search, progress=report)
    columns: Chunk = {"id": found.ids, "label": found.labels}
    columns |= {"suggested": found.suggested, "share": found.shares}
    if out.has_places:
        columns[PLACES] = store.get(found.ids[:limit]).points
    out.write([{name: column[:limit] for name, column in columns.items()}])
    note(f"found {counted(len(found), 'suspect')}")


@click.command()
@options.store_to_change
@click.argument("scale", metavar="std|A,B,...")
def rescale(store_file: StoreFile, scale: str) -> None:
    """Set each axis's divisor, so that no axis outweighs the rest.

    `std` takes the axes' standard deviations. Settings saved by tune are cleared.

    \b
    Example:
      kdstore rescale wine.db std
    """
    divisors: Any = scale if scale == "std" else NUMBERS.convert(scale, None, None)
    with store_file.open() as store:
        with progress("rescaling", "points") as report:
            store.rescale(divisors, report)
        note("the divisors are now " + ",".join(f"{one:.6g}" for one in store.scale or [1]))
