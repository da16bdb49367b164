"""Run kernels: as plain Python while jobs are small, compiled once importing Numba pays.

A kernel allocates nothing and uses no fast-math, so it gives the same bits either way.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
F = TypeVar("F", bound=Callable[..., Any])

IMPORT_SECONDS = 0.25  # about what it costs to import Numba and load cached kernels
STEP_SECONDS = 4e-7  # about one uncompiled inner-loop step

mode = os.environ.get("KDSTORE_JIT", "auto")  # or "always", or "never"
_spent = 0.0
_helpers: list[Callable[..., Any]] = []
_lock = threading.Lock()
_threads: Any = None


def helper(function: F) -> F:
    """Mark a function that kernels call. It stays an ordinary function too."""
    _helpers.append(function)
    return function


def compiles(work: float) -> bool:
    """Whether a job of `work` steps runs compiled: it, and all before it, pay for the import."""
    if mode in ("always", "never"):
        return mode == "always"
    return _spent + work * STEP_SECONDS >= IMPORT_SECONDS


class Kernel:
    """A function called as `kernel(work, *args)`, where `work` estimates its inner-loop steps."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._compiled: Any = None

    def __call__(self, work: float, *args: Any) -> Any:
        global _spent
        if compiles(work):
            return (self._compiled or self._compile())(*args)
        start = time.perf_counter()
        with np.errstate(all="ignore"):  # compiled code overflows to infinity in silence too
            result = self.function(*args)
        _spent += time.perf_counter() - start
        return result

    def bind(self, *args: Any) -> Callable[..., Any]:
        """The machine code for arguments of exactly these types. It checks no types itself."""
        from kdstore.kernels import compiler

        return compiler.entry_point(self._compiled or self._compile(), args)

    def _compile(self) -> Any:
        global _spent
        with _lock:
            from kdstore.kernels import compiler

            _spent = IMPORT_SECONDS
            while _helpers:
                compiler.register(_helpers.pop())
            self._compiled = self._compiled or compiler.compile_kernel(self.function)
        return self._compiled


kernel = Kernel


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(task: Callable[[Any], Any], parts: Iterable[Any], workers: int) -> list[Any]:
    """Run `task` on each part, on this thread and `workers - 1` more. Results have no order."""
    global _threads
    if workers == 1:
        return [task(part) for part in parts]
    from concurrent.futures import ThreadPoolExecutor, wait

    if _threads is None:
        _threads = ThreadPoolExecutor(cores(), "kdstore")
    waiting = list(parts)[::-1]
    results = []

    def drain() -> None:
        while True:
            try:
                part = waiting.pop()
            except IndexError:
                return
            results.append(task(part))

    others = [_threads.submit(drain) for _ in range(min(workers, len(waiting)) - 1)]
    try:
        drain()
    finally:
        waiting.clear()  # after Ctrl-C, no thread may go on reading arrays that are about to change
        wait(others)
    for other in others:
        other.result()
    return results


def _forget_threads() -> None:
    global _threads, _lock
    _threads, _lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
