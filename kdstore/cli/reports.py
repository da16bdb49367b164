"""What `tune` and `evaluate` print."""

from typing import Any

import numpy as np

from kdstore.cli.output import as_columns, write, write_object
from kdstore.cli.show import rule_flags, spelled_rule
from kdstore.cli.table import Table, facts
from kdstore.cli.terminal import counted, emit, note
from kdstore.learning import LabelScores, Tuning, ValueScores

# A confusion matrix grows with the square of the classes.
_MOST_CLASSES_IN_A_TABLE = 30
_MOST_CLASSES = 2_000


def report_tuning(tuning: Tuning, form: str, unit: str, *, saved: bool, grouped: bool) -> None:
    rows = [spelled_rule(row) for row in tuning.scores]
    best = spelled_rule(tuning.best)
    if form == "json":
        write_object(vars(tuning) | {"best": best, "scores": rows})
    else:
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        won = [best.items() <= row.items() for row in rows]
        if form == "table":
            columns = {
                tuning.measure if name == "score" else name: cells
                for name, cells in columns.items()
                if name == "score" or any(cells)
            }
        marks = ["*" * one for one in won] if form == "table" else won
        write([columns | {"best": marks}], form, unit)
    note(
        f"best: {rule_flags(best)}, with {tuning.measure} {tuning.score:.4g} over "
        f"{counted(tuning.points, 'point')}; {'saved' if saved else '--save makes it the default'}"
    )
    if tuning.copies and not grouped:
        note(
            f"{tuning.copies:,} of them have a copy, which flatters a small k; "
            "--group point holds copies out together"
        )


def report_scores(scores: LabelScores | ValueScores, form: str) -> None:
    measures = ("accuracy", "correct") if scores.target == "label" else ("rmse", "mae", "r2")
    overall = {name: getattr(scores, name) for name in (*measures, "points", "unanswered")}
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
        emit(facts({n: f"{v:,}" if type(v) is int else f"{v:.4f}" for n, v in overall.items()}))
        if by_class:
            emit("\n")
            write([{"label": classes} | by_class], form)
        if confusion is not None:
            table = Table(["true \\ predicted", *map(str, classes)])
            emit("\n" + table.lines([classes, *confusion.T.tolist()]))
    elif form == "csv":
        rows = [(name, None, None, value) for name, value in overall.items()]
        for name, values in by_class.items():
            rows += [(name, label, None, v) for label, v in zip(classes, values, strict=True)]
        if confusion is not None:
            cells = np.argwhere(confusion).tolist()
            rows += [("confusion", classes[i], classes[j], int(confusion[i, j])) for i, j in cells]
        write([as_columns(rows, ["measure", "label", "predicted", "value"])], form)
    else:
        per_class = {"classes": classes, **by_class, "confusion": confusion} if by_class else {}
        write_object({"target": scores.target} | overall | per_class)
