"""Check the arguments of a prediction or of `tune`, and fill in those that were left out."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from kdstore.errors import InputError, suggestion
from kdstore.learning.measures import MEASURES
from kdstore.learning.source import TARGETS, WEIGHTS, NeighborSource, Rule, Saved, Scope
from kdstore.learning.tuning import Plan
from kdstore.store.validation import arguments
from kdstore.store.validation.arguments import brief
from kdstore.typing import ClassWeight, Scoring, Target, Weights

DEFAULT_K = 5
DEFAULT_KS = range(1, 31)

T = TypeVar("T")


class _AsSaved:
    def __repr__(self) -> str:
        return "AS_SAVED"


AS_SAVED: Any = _AsSaved()  # a `class_weight` that was not given, as None means that there is none


class Asked(NamedTuple):
    """The arguments of a prediction, as the user gave them."""

    k: object = None
    radius: object = None
    p: object = None
    weights: object = None
    class_weight: object = AS_SAVED
    reject: object = None


def checked_rule(source: NeighborSource, saved: Saved, metric: str, asked: Asked) -> Rule:
    """The rule for these arguments. Giving `k` or `radius` sets both saved ones aside."""
    k, radius, p, weights, class_weight, reject = asked
    if k is None and radius is None:
        k, radius = saved.get("k"), saved.get("radius")
    if k is None and radius is None:
        k = DEFAULT_K
    return Rule(
        None if k is None else arguments.count("k", k),
        None if radius is None else arguments.radius(radius),
        arguments.order_or_none(saved.get("p") if p is None else p, metric),
        checked_weights(saved.get("weights", "uniform") if weights is None else weights),
        saved.get("class_weight")
        if class_weight is AS_SAVED
        else checked_class_weight(source, class_weight),
        None if reject is None else _share("reject", reject),
    )


def _share(name: str, value: object) -> float:
    if not arguments.is_number(value) or not 0 <= cast(float, value) <= 1:
        raise InputError(f"{name} must be a share from 0 to 1, such as 0.99, not {brief(value)}")
    return float(cast(float, value))


def checked_class_weight(source: NeighborSource, given: object) -> ClassWeight:
    """None, "balanced", or a weight for some of the source's labels."""
    if given is None or (isinstance(given, str) and given == "balanced"):
        return cast(ClassWeight, given)
    if not isinstance(given, Mapping):
        raise InputError(
            f'class_weight is "balanced", a dict of weights by label, or None, not {brief(given)}'
        )
    sizes, checked = source.class_sizes(Scope("label")), {}
    for label, weight in given.items():
        label = label.item() if isinstance(label, np.generic) else label
        if sizes and (label not in sizes or isinstance(label, bool)):
            hint = suggestion(str(label), [name for name in sizes if isinstance(name, str)])
            raise InputError(f"class_weight names {brief(label)}, which is no point's label.{hint}")
        if not arguments.is_number(weight) or not 0 <= weight < 1e300:
            raise InputError(
                f"the class weight of {brief(label)} must be a finite number of 0 or more, "
                f"not {brief(weight)}"
            )
        checked[int(label) if isinstance(label, float) and sizes else label] = float(weight)
    return checked


def implied_target(target: object, class_weight: object, scoring: object = None) -> Target | None:
    """`target`, or else the one that the other arguments are for, if they tell."""
    wanted: dict[str, Target] = {}
    if target is not None:
        wanted[f"target={brief(target)}"] = checked_target(target)
    if scoring is not None:
        targets = {name: one for one, names in MEASURES.items() for name in names}
        scoring = arguments.choice("scoring", scoring, targets)
        wanted[f"scoring={scoring!r}"] = targets[cast(Scoring, scoring)]
    if class_weight is not None and class_weight is not AS_SAVED:
        wanted["class_weight"] = "label"
    if len(set(wanted.values())) > 1:
        uses = ", and ".join(f"{name} is for {one}s" for name, one in wanted.items())
        raise InputError(f"{uses}. Leave one out")
    return next(iter(wanted.values()), None)


def checked_weights(weights: object) -> Weights:
    """`weights`, if it is one of the choices."""
    return cast(Weights, arguments.choice("weights", weights, WEIGHTS))


def checked_target(target: object) -> Target:
    """`target`, if it is one of the choices."""
    return cast(Target, arguments.choice("target", target, TARGETS))


def checked_plan(
    source: NeighborSource,
    metric: str,
    target: Target,
    candidates: Asked,
    scoring: Scoring | None,
    folds: object,
    group: str | None,
    sample: object,
    seed: object,
) -> Plan:
    """The plan for these arguments of `tune`. `implied_target` has checked `scoring`."""
    k, radius, p, weights, class_weight, _ = candidates
    if k is None and radius is None:
        k = DEFAULT_KS
    return Plan(
        target=target,
        scoring=scoring or MEASURES[target][0],
        ks=_each("k", k, lambda one: arguments.count("k", one)),
        radii=_each("radius", radius, arguments.radius),
        orders=_each("p", p, lambda one: arguments.order_or_none(one, metric)) or [None],
        weightings=_each("weights", weights, checked_weights) or ["uniform"],
        class_weights=_each("class_weight", class_weight, partial(checked_class_weight, source)),
        folds=None if folds is None else arguments.count("folds", folds, least=2),
        group=group,
        sample=None if sample is None else arguments.count("sample", sample),
        seed=arguments.count("seed", seed, least=0),
    )


def _each(name: str, given: object, check: Callable[[Any], T]) -> list[T]:
    """One candidate or several, each checked and kept once."""
    if given is None:
        return []
    is_several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    checked = map(check, cast(Iterable[object], given) if is_several else [given])
    distinct = list({repr(one): one for one in checked}.values())
    if not distinct:
        raise InputError(f"{name} is an empty list; give at least one candidate, or leave it out")
    return distinct


def to_stored(saved: Saved) -> dict[str, object]:
    """Settings as the file holds them. JSON has no infinity, so that is the text "inf"."""
    return {name: "inf" if value == math.inf else value for name, value in saved.items()}


def from_stored(settings: Mapping[str, Any]) -> Saved:
    """What a store's settings have saved. One of format 0001 may hold a bare Infinity."""
    saved = {name: math.inf if x == "inf" else x for name, x in settings["saved"].items()}
    if isinstance(weights := saved.get("class_weight"), dict):  # whose keys JSON makes text
        as_label = int if settings["label_type"] == "int" else str
        saved["class_weight"] = {as_label(label): weight for label, weight in weights.items()}
    return cast(Saved, saved)
