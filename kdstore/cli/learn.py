"""The verbs that predict and score: classify, regress, tune, evaluate, suspects and rescale."""

from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from kdstore import Store
from kdstore.cli.options import (
    INPUT_FILE,
    NUMBERS,
    POSITIVE,
    WEIGHTS,
    ListOf,
    StoreFile,
    format_option,
    gathered,
    reading_options,
    rule_options,
    store_argument,
    voter_options,
)
from kdstore.cli.output import Chunk, chosen, write
from kdstore.cli.parsing import parse_search
from kdstore.cli.plot import Picture
from kdstore.cli.queries import Queries, Source, coords_option, query_source, rows_at_once
from kdstore.cli.reports import report_scores, report_tuning
from kdstore.cli.terminal import counted, note, progress
from kdstore.errors import InputError
from kdstore.learning import scores

Options = dict[str, Any]

_target_option = click.option(
    "--target",
    type=click.Choice(["label", "value"]),
    help="What to predict.  [default: the label, if there is one]",
)


@click.command()
@store_argument
@query_source
@rule_options
@click.option("--proba", is_flag=True, help="Also give each class's share of the vote.")
@voter_options
@format_option
def classify(
    store_file: StoreFile, source: Source, rule: Options, proba: bool, search: Options, form: str
) -> None:
    """Predict each query's label by the vote of its neighbours.

    \b
    Example:
      kdstore classify places.db --point 50.0,1.0 -k 3
      kdstore classify places.db queries.csv --weights distance --proba --format jsonl
    """
    source.require()
    form = chosen(form)
    with store_file.snapshot() as store:
        rule |= parse_search(search, store)
        classes = store.classes if proba else np.empty(0)

        def answer(queries: Queries) -> Iterator[Chunk]:
            chunk = queries.naming() | {"label": store.classify(queries.points, **rule)}
            if proba:
                chunk |= _shares(classes, store.proba(queries.points, **rule), form)
            yield chunk

        write(source.answers(store, answer, rows_at_once(store.dims + len(classes))), form)


def _shares(classes: Any, shares: Any, form: str) -> Chunk:
    """CSV has a column for every class. The others name just the classes that got a vote."""
    names = [str(label) for label in classes.tolist()]
    if form == "csv":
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
@store_argument
@query_source
@rule_options
@voter_options
@format_option
def regress(
    store_file: StoreFile, source: Source, rule: Options, search: Options, form: str
) -> None:
    """Predict each query's value as the mean of its neighbours'.

    \b
    Example:
      kdstore regress wine.db bottles.csv -k 10 --weights distance
    """
    source.require()
    with store_file.snapshot() as store:
        rule |= parse_search(search, store)

        def answer(queries: Queries) -> Iterator[Chunk]:
            yield queries.naming() | {"value": store.regress(queries.points, **rule)}

        write(source.answers(store, answer, rows_at_once(store.dims)), chosen(form))


@click.command()
@store_argument
@gathered(
    "trial",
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
@click.option("--plot", type=click.Path(), metavar="IMAGE", help="Also draw the scores.")
@voter_options
@format_option
def tune(
    store_file: StoreFile, trial: Options, save: bool, plot: str | None, search: Options, form: str
) -> None:
    """Choose k, radius, p and weights by cross-validation.

    \b
    Example:
      kdstore tune places.db -k 1-9 --weights uniform,distance --folds 5 --save
    """
    picture = None if plot is None else Picture(plot, store_file)
    with store_file.open(readonly=not save) as store, progress("tuning", "points") as report:
        tuning = store.tune(**trial, **parse_search(search, store), save=save, progress=report)
        unit = store.unit
    if picture:
        picture.draw_tuning(tuning)
    report_tuning(tuning, chosen(form), unit, saved=save, grouped="group" in trial)


@click.command()
@store_argument
@click.argument("file", type=INPUT_FILE)
@rule_options
@_target_option
@voter_options
@format_option
@gathered(
    "columns",
    coords=coords_option,
    label=click.option("--label", metavar="COLUMN", help="FILE's column of true labels."),
    value=click.option("--value", metavar="COLUMN", help="FILE's column of true values."),
)
@reading_options
def evaluate(
    store_file: StoreFile,
    file: str,
    rule: Options,
    target: str | None,
    search: Options,
    form: str,
    columns: Options,
    reading: Options,
) -> None:
    """Score predictions against the true labels or values in FILE.

    Labels get accuracy, precision, recall and a confusion matrix; values get RMSE, MAE and R².

    \b
    Example:
      kdstore evaluate places.db held-out.csv -k 3
    """
    with store_file.snapshot() as store:
        rule |= parse_search(search, store)
        named = [role for role in ("label", "value") if role in columns]
        target = target or (named[0] if len(named) == 1 else None)

        def answer(queries: Queries) -> Iterator[Chunk]:
            nonlocal target
            if not len(queries.points):
                raise InputError(f"{file} has no rows to score")
            target = target or _default_target(store, queries)
            truth = queries.labels if target == "label" else queries.values
            if truth is None:
                raise InputError(f"{file} has no column of true {target}s; name it with --{target}")
            if target == "label":
                true: Any = scores.true_labels(truth.tolist(), store.label_type)
            else:
                true = scores.true_values(truth.tolist())
            predict = store.classify if target == "label" else store.regress
            yield {"true": np.array(true, object), "said": predict(queries.points, **rule)}

        source = Source(file, None, reading, columns)
        runs = list(source.answers(store, answer, rows_at_once(store.dims), truth=True))
    true, said = (np.concatenate([run[side] for run in runs]) for side in ("true", "said"))
    if target == "label":
        report_scores(scores.LabelScores(true.tolist(), said.tolist()), chosen(form))
    else:
        report_scores(scores.ValueScores(true.astype(float), said), chosen(form))


def _default_target(store: Store, queries: Queries) -> str:
    """The label, unless the store or the file has only values."""
    only_values = queries.labels is None and queries.values is not None
    return "value" if store.valued and (only_values or not store.labelled) else "label"


@click.command()
@store_argument
@rule_options
@click.option("--limit", type=POSITIVE, metavar="N", help="Only the worst N.")
@voter_options
@format_option
def suspects(
    store_file: StoreFile, rule: Options, limit: int | None, search: Options, form: str
) -> None:
    """List the points whose neighbours vote for another label, worst first.

    --where chooses the points to examine; every labelled point votes.

    \b
    Example:
      kdstore suspects places.db -k 7 --limit 10
    """
    with store_file.snapshot() as store, progress("voting", "points") as report:
        found = store.suspects(**rule, **parse_search(search, store), progress=report)
    columns = {"id": found.ids, "label": found.labels}
    columns |= {"suggested": found.suggested, "share": found.shares}
    write([{name: column[:limit] for name, column in columns.items()}], chosen(form))
    note(f"found {counted(len(found), 'suspect')}")


@click.command()
@store_argument
@click.argument("scale", metavar="std|A,B,...")
def rescale(store_file: StoreFile, scale: str) -> None:
    """Set each axis's divisor, so that no axis outweighs the rest.

    `std` takes the axes' standard deviations. Settings saved by tune are cleared.

    \b
    Example:
      kdstore rescale wine.db std
    """
    divisors = scale if scale == "std" else NUMBERS.convert(scale, None, None)
    with store_file.open() as store:
        with progress("rescaling", "points") as report:
            store.rescale(divisors, report)
        note("the divisors are now " + ",".join(f"{one:.6g}" for one in store.scale or [1]))
