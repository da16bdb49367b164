"""What `tune` and `evaluate` print."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import numpy as np

from kdstore import Store
from kdstore.cli.output.formats import as_columns, write, write_object
from kdstore.cli.output.table import TextTable, name_value_lines
from kdstore.cli.output.terminal import counted, emit, note, progress
from kdstore.learning import BaselineWarning, LabelScores, Scores, Tuning
from kdstore.typing import Scoring

# A confusion matrix grows with the square of the classes.
_MOST_CLASSES_IN_A_TABLE = 30
_MOST_CLASSES = 2_000


def spell_infinity(rule: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, so that order or radius is given as the text `inf`."""
    return {name: "inf" if value == float("inf") else value for name, value in rule.items()}


def _spell_class_weight(rule: Mapping[str, Any]) -> dict[str, Any]:
    weights = rule.get("class_weight")
    if not isinstance(weights, dict):
        return dict(rule)
    return {**rule, "class_weight": ",".join(f"{label}={x:g}" for label, x in weights.items())}


def as_flags(rule: Mapping[str, Any]) -> str:
    """A decision rule as it would be typed."""
    flags = {"k": "-k", "radius": "--radius", "p": "-p", "weights": "--weights"}
    flags |= {"class_weight": "--class-weight", "scoring": "--scoring"}
    rule = _spell_class_weight(rule)
    return " ".join(
        f"{flag} {rule[name]}".removesuffix(".0")
        for name, flag in flags.items()
        if rule.get(name) is not None
    )


def tuned(store: Store, **plan: Any) -> Tuning:
    """`store.tune`, with a progress bar. Its advice is left for the verb to print."""
    with (
        progress("tuning", "points") as report,
        warnings.catch_warnings(action="ignore", category=BaselineWarning),
    ):
        return store.tune(**plan, progress=report)


def report_tuning(tuning: Tuning, form: str, unit: str, *, saved: bool, grouped: bool) -> None:
    """Print a row for each candidate, and name the winner on stderr."""
    rows = [spell_infinity(row) for row in tuning.scores]
    best = spell_infinity(tuning.best)
    if form == "json":
        write_object(vars(tuning) | {"best": best, "scores": rows})
    else:
        won = [best.items() <= row.items() for row in rows]
        rows = list(map(_spell_class_weight, rows))
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        measures = {name: columns.pop(name) for name in rows[0] if name in get_args(Scoring)}
        if form == "table":
            columns = {n: cells for n, cells in columns.items() if n != "score" and any(cells)}
            columns |= measures | {"best": ["*" * one for one in won]}
        else:
            columns |= {"best": won} | measures
        write([columns], form, unit)
    note(
        f"best: {as_flags(best)}, with {tuning.measure} {tuning.score:.4g} over "
        f"{counted(tuning.points, 'point')}; {'saved' if saved else '--save makes it the default'}"
    )
    note(tuning.advice or f"the baseline, which ignores the query, scores {tuning.baseline:.4g}")
    if tuning.copies and not grouped:
        note(
            f"{tuning.copies:,} of them have a copy, which flatters a small k; "
            "--group point holds copies out together"
        )


class _Score(NamedTuple):
    """A row of `evaluate`'s CSV."""

    measure: str
    label: int | str | None
    predicted: int | str | None
    value: float


def report_scores(scores: Scores, form: str) -> None:
    """Print the overall scores and, for labels, those of each class and the confusion matrix."""
    measures = ("accuracy", "correct") if scores.target == "label" else ("rmse", "mae", "r2")
    others = ("balanced_accuracy", "f1_macro") if scores.target == "label" else ()
    names = *measures, "points", "unanswered", *others, "baseline"
    overall = {name: getattr(scores, name) for name in names}
    by_class: dict[str, Any] = {}
    confusion = None
    if isinstance(scores, LabelScores):
        by_class = {
            name: getattr(scores, name).tolist() for name in ("precision", "recall", "support")
        }
        classes = scores.classes.tolist()
        most = _MOST_CLASSES_IN_A_TABLE if form == "table" else _MOST_CLASSES
        if len(classes) <= most:
            confusion = scores.confusion
        else:
            note(f"with more than {most:,} classes, this format has no confusion matrix")

    if form == "table":
        shown = {name: f"{x:,}" if type(x) is int else f"{x:.4f}" for name, x in overall.items()}
        emit(name_value_lines(shown))
        if by_class:
            emit("\n")
            write([{"label": classes} | by_class], form)
        if confusion is not None:
            table = TextTable(["true \\ predicted", *map(str, classes)])
            emit("\n" + table.lines([classes, *confusion.T]))
    elif form == "csv":
        rows = [_Score(name, None, None, value) for name, value in overall.items()]
        for name, values in by_class.items():
            rows += [_Score(name, label, None, x) for label, x in zip(classes, values, strict=True)]
        if confusion is not None:
            for i, j in np.argwhere(confusion).tolist():
                rows.append(_Score("confusion", classes[i], classes[j], int(confusion[i, j])))
        write([as_columns(rows, _Score._fields)], form)
    else:
        per_class = {"classes": classes, **by_class, "confusion": confusion} if by_class else {}
        write_object({"target": scores.target} | overall | per_class)
