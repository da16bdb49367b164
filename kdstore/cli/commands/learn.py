"""The verbs that predict, score and find what is unusual, and rescale, which prepares for them."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, get_args

import click
import numpy as np

from kdstore import Store
from kdstore.cli import options
from kdstore.cli.options import NUMBERS, PATH, POSITIVE, TARGET, WEIGHTS, ListOf, Options, StoreFile
from kdstore.cli.output.formats import Chunk, Output, rows_at_once
from kdstore.cli.output.image import ImageFile
from kdstore.cli.output.points import write_rows
from kdstore.cli.output.reports import report_scores, report_tuning, tuned
from kdstore.cli.output.terminal import counted, note, progress
from kdstore.cli.parsing import parse_class_weight
from kdstore.cli.queries import (
    QueryBatch,
    QuerySource,
    coords_option,
    keep_option,
    match_option,
    query_source,
)
from kdstore.errors import InputError
from kdstore.learning import Scores, merge_scores
from kdstore.typing import Scoring, Target

_target_option = click.option(
    "--target",
    type=TARGET,
    help="What to predict.  [default: the label, if there is one]",
)
_worst_option = click.option("--limit", type=POSITIVE, metavar="N", help="Only the worst N.")


def _class_weight(text: str | None, store: Store) -> Options:
    return {} if text is None else {"class_weight": parse_class_weight(text, store)}


@click.command()
@options.store_snapshot
@query_source
@options.voting
@options.class_weight
@options.reject
@click.option("--proba", is_flag=True, help="Also give each class's share of the vote.")
@options.where
@options.workers
@keep_option
@options.output
def classify(
    store: Store,
    source: QuerySource,
    rule: Options,
    class_weight: str | None,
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
    rule |= _class_weight(class_weight, store)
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
@options.reject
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
    class_weight=click.option(
        "--class-weight",
        multiple=True,
        metavar="balanced|none|LABEL=W,...",
        help="As in none,balanced. Can be repeated.",
    ),
    scoring=click.option(
        "--scoring",
        type=click.Choice(get_args(Scoring)),
        help="What chooses the winner.  [default: accuracy, or rmse]",
    ),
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
    """Choose k, radius, p, weights and class weights by cross-validation.

    \b
    Example:
      kdstore tune places.db -k 1-9 --weights uniform,distance --folds 5 --save
    """
    with store_file.open(readonly=not save) as store:
        image = None if plot is None else ImageFile(plot)
        if "class_weight" in plan:
            texts = (
                [text] if re.search("[={]", text) else text.split(",")
                for text in plan["class_weight"]
            )
            plan["class_weight"] = [parse_class_weight(one.strip(), store) for one in chain(*texts)]
        tuning = tuned(store, **plan, where=where, workers=workers, save=save)
        if image:
            image.draw_tuning(tuning)
        report_tuning(tuning, form, store.unit, saved=save, grouped="group" in plan)


@click.command()
@options.store_snapshot
@click.argument("file", type=PATH)
@options.voting
@options.class_weight
@options.reject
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
    class_weight: str | None,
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
    rule |= _class_weight(class_weight, store)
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
@_worst_option
@options.where
@options.workers
@options.output
def suspects(store: Store, rule: Options, limit: int | None, out: Output, **search: Any) -> None:
    """List the points whose labels are likely to be wrong, worst first.

    --where chooses the points to list; every labelled point votes.

    \b
    Example:
      kdstore suspects places.db -k 7 --limit 10
    """
    with progress("voting", "points") as report:
        found = store.suspects(**rule, **search, progress=report)
    columns: Chunk = {"id": found.ids, "label": found.labels}
    columns |= {"suggested": found.suggested, "share": found.shares}
    write_rows(out, {name: column[:limit] for name, column in columns.items()}, found.ids[:limit])
    note(f"found {counted(len(found), 'suspect')}")


@click.command()
@options.store_snapshot
@query_source
@click.option(
    "-k", "--k", type=POSITIVE, metavar="N", help="Which neighbour.  [default: as tuned, or 5]"
)
@options.where
@options.p
@options.workers
@keep_option
@options.output
def novelty(
    store: Store, source: QuerySource, keep_columns: bool, out: Output, **search: Any
) -> None:
    """Tell how unlike the stored points each query is, from 0 to 1.

    That is the share of them whose k-th neighbour is nearer than the query's.

    \b
    Example:
      kdstore novelty places.db --point -48.9,-123.4
    """

    def answer(queries: QueryBatch) -> Iterator[Any]:
        shares = store.novelty(queries.points, match=queries.match, **search)
        yield queries.with_answers({"novelty": shares}, "predicted_")

    source = source.keeping(out) if keep_columns else source
    out.write(source.answers(store, answer, rows_at_once(store.dims)))


@click.command()
@options.store_snapshot
@click.option(
    "-k", "--k", type=POSITIVE, default=20, show_default=True, metavar="N", help="Neighbours."
)
@_worst_option
@options.around_stored
@options.output
def outliers(store: Store, limit: int | None, out: Output, **search: Any) -> None:
    """List the points by their local outlier factor, worst first. About 1 is usual.

    \b
    Example:
      kdstore outliers places.db --limit 10
    """
    found = store.outliers(**search)
    write_rows(out, {"id": found.ids[:limit], "score": found.scores[:limit]}, found.ids[:limit])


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
