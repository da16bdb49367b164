"""`with` blocks that end properly wherever Ctrl-C lands."""

import functools
import weakref
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def _leave(block: "_Block", kind: Any, *_: Any) -> None:
    if kind is None:
        next(block.steps, None)
    else:
        block.steps.close()
    block.watch = None


class _Exit:
    """An `__exit__` that also closes the block when the `with` statement lets go of it.

    Python can raise KeyboardInterrupt on entering `__exit__`, before its first line. A transaction
    left open like that would swallow every later write of a notebook, and commit none.
    """

    def __get__(self, block: "_Block | None", owner: type) -> Any:
        if block is None:
            return _leave
        leave, steps = functools.partial(_leave, block), block.steps
        block.watch = weakref.ref(leave, lambda _: steps.close())
        return leave


class _Block:
    __slots__ = ("steps", "watch")
    steps: Generator[Any, None, None]
    watch: Any

    def __enter__(self) -> Any:
        return next(self.steps)

    __exit__ = _Exit()


def block(steps: Callable[P, Generator[T, None, None]]) -> Callable[P, AbstractContextManager[T]]:
    """Like `contextlib.contextmanager`. Any error in the block reaches `steps` as GeneratorExit."""

    @functools.wraps(steps)
    def start(*args: P.args, **kwargs: P.kwargs) -> Any:
        started = _Block()
        started.steps = steps(*args, **kwargs)
        return started

    return start
