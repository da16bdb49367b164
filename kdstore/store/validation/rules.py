"""Check the arguments of a prediction or of `tune`, and fill in those that were left out."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from kdstore.errors import InputError
from kdstore.learning.source import TARGETS, WEIGHTS, Rule, Settings
from kdstore.learning.tuning import Plan
from kdstore.store.validation import arguments
from kdstore.typing import Target, Weights

DEFAULT_K = 5
DEFAULT_KS = range(1, 31)

T = TypeVar("T")


def checked_rule(
    saved: Settings, metric: str, k: object, radius: object, p: object, weights: object
) -> Rule:
    """The rule for these arguments. Giving `k` or `radius` sets both saved ones aside."""
    if k is None and radius is None:
        k, radius = saved.get("k"), saved.get("radius")
    if k is None and radius is None:
        k = DEFAULT_K
    return Rule(
        None if k is None else arguments.count("k", k),
        None if radius is None else arguments.radius(radius),
        arguments.order_or_none(saved.get("p") if p is None else p, metric),
        checked_weights(saved.get("weights", "uniform") if weights is None else weights),
    )


def checked_weights(weights: object) -> Weights:
    """`weights`, if it is one of the choices."""
    return cast(Weights, arguments.choice("weights", weights, WEIGHTS))


def checked_target(target: object) -> Target:
    """`target`, if it is one of the choices."""
    return cast(Target, arguments.choice("target", target, TARGETS))


def checked_plan(
    metric: str,
    k: object,
    radius: object,
    p: object,
    weights: object,
    folds: object,
    group: str | None,
    sample: object,
    seed: object,
) -> Plan:
    """The plan for these arguments of `tune`."""
    if k is None and radius is None:
        k = DEFAULT_KS
    return Plan(
        ks=_each("k", k, lambda one: arguments.count("k", one)),
        radii=_each("radius", radius, arguments.radius),
        orders=_each("p", p, lambda one: arguments.order_or_none(one, metric)) or [None],
        weightings=_each("weights", weights, checked_weights) or ["uniform"],
        folds=None if folds is None else arguments.count("folds", folds, least=2),
        group=group,
        sample=None if sample is None else arguments.count("sample", sample),
        seed=arguments.count("seed", seed, least=0),
    )


def _each(name: str, given: object, check: Callable[[Any], T]) -> list[T]:
    """One candidate or several, each checked and kept once."""
    if given is None:
        return []
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    checked = list(dict.fromkeys(map(check, several)))
    if not checked:
        raise InputError(f"{name} is an empty list; give at least one candidate, or leave it out")
    return checked


def to_stored(settings: Settings) -> dict[str, object]:
    """Settings as the file holds them. JSON has no infinity, so that is the text "inf"."""
    return {name: "inf" if value == math.inf else value for name, value in settings.items()}


def from_stored(stored: Mapping[str, object]) -> Settings:
    """The reverse of `to_stored`. A store of format 0001 may hold a bare Infinity."""
    settings = {name: math.inf if value == "inf" else value for name, value in stored.items()}
    return cast(Settings, settings)
