"""Trees of the points that match a filter, built once walks under that filter have paid for one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from kdstore.tree.cache import Cache
from kdstore.tree.query import Query

MAX_VIEWS, MAX_FILTERS = 32, 1024
# Nanoseconds: to test a point of the tree, to build a tree over a match, and to set about it.
TEST_POINT, BUILD_POINT, BUILD_CALL = 1.0, 120, 300_000


class View(Protocol):
    @property
    def nbytes(self) -> int: ...
    def trim(self, room: int) -> None: ...


V = TypeVar("V", bound=View)


@dataclass(slots=True)
class _Account:
    time_lost: float = 0.0
    matches: int | None = None


class Views(Generic[V]):
    """All are dropped when the tree changes."""

    def __init__(self, cache: Cache, build: Callable[[Query], V]) -> None:
        self._cache, self._build = cache, build
        self.built: dict[Hashable, V] = {}  # the latest last
        self._accounts: dict[Hashable, _Account] = {}
        self._version = cache.version

    def clear(self) -> None:
        self.built.clear()
        self._accounts.clear()
        self._version = self._cache.version

    def find(self, query: Query) -> V | None:
        if self._version != self._cache.version:
            self.clear()
        view = self.built.pop(query.filter_key, None) if self.built else None
        if view is not None:
            self.built[query.filter_key] = view
        return view

    def charge(self, query: Query, time_lost: float, size: float) -> V | None:
        """Note what a filter's walks lose. Returns its view, if that has now been paid for."""
        if len(self._accounts) > MAX_FILTERS:
            self._accounts.clear()
        account = self._accounts.setdefault(query.filter_key, _Account())
        account.time_lost += time_lost
        price = 2 * TEST_POINT * size + BUILD_CALL
        if account.time_lost < price:
            return None
        if account.matches is None:
            account.matches = self._cache.count_matches(query.predicate)
        if account.time_lost < price + BUILD_POINT * account.matches:
            return None
        view = self.built[query.filter_key] = self._build(query)
        self._cache.has_grown = True
        return view

    def trim(self, room: int) -> int:
        """Keep the latest, and as many more as fit in half the budget. Returns their bytes."""
        budget, used = self._cache.budget, 0
        for age, key in enumerate([*self.built][::-1]):
            view = self.built[key]
            if age == 0:
                view.trim(room + budget // 8)
            elif age >= MAX_VIEWS or room + used + view.nbytes > budget // 2:
                del self.built[key]
                self._accounts.pop(key, None)
                continue
            used += view.nbytes
        return used
