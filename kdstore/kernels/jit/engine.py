"""Run kernels: as plain Python while jobs are small, compiled once importing Numba pays.

A kernel allocates nothing and uses no fast-math, so it gives the same bits either way.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

IMPORT_SECONDS = 0.25  # about what it costs to import Numba and load cached kernels
COMPILE_SECONDS = 0.5  # and to compile a small kernel that is not cached
MANY_CALLS = 24  # a kernel that is called this often is in a loop
STEP_SECONDS = 4e-7  # about one uncompiled inner-loop step
FORK_PATIENCE = 30.0  # seconds; past this a fork goes ahead, and the child runs uncompiled

mode = os.environ.get("KDSTORE_JIT", "auto")  # or "always", or "never"
_spent = 0.0
_helpers: list[Callable[..., Any]] = []
setup_lock = threading.RLock()  # held to import or configure a library; a fork waits for it
_fork = threading.local()  # what the forking thread holds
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
        self._spent, self._calls = 0.0, 0  # seconds uncompiled, and calls since Numba was imported
        self._entries: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, work: float, *args: Any) -> Any:
        if not (compiles(work) and (self._compiled or self._compile())):
            return self._interpret(*args)
        return self._compiled(*args) if self._is_worth_it(work, args) else self._interpret(*args)

    def typed(self, types: Hashable, work: float, *args: Any) -> Any:
        """Call without Numba's look at every argument, which costs more than a small job.

        Calls with equal `types` must have arguments of exactly the same types and layouts.
        """
        entry = self._entries.get(types)
        if entry is not None and mode != "never":
            return entry(*args)
        if not (compiles(work) and self._compile() and self._is_worth_it(work, args)):
            return self._interpret(*args)
        from kdstore.kernels.jit import compiler

        entry = self._entries[types] = compiler.entry_point(self._compiled, args)
        return entry(*args)

    def _is_worth_it(self, work: float, args: tuple[Any, ...]) -> bool:
        """Whether the machine code is at hand, or this kernel's own jobs repay making it."""
        self._calls += 1
        if mode == "always" or self._calls > MANY_CALLS:
            return True
        from kdstore.kernels.jit import compiler

        is_large = self._spent + work * STEP_SECONDS >= COMPILE_SECONDS
        return is_large or compiler.is_at_hand(self._compiled, args)

    def _interpret(self, *args: Any) -> Any:
        global _spent
        start = time.perf_counter()
        with np.errstate(all="ignore"):  # compiled code overflows to infinity in silence too
            result = self.function(*args)
        seconds = time.perf_counter() - start
        _spent, self._spent = _spent + seconds, self._spent + seconds
        return result

    def _compile(self) -> bool:
        """Hand the function to Numba. False if the user has switched Numba's compiler off."""
        global _spent, mode
        with setup_lock:
            from kdstore.kernels.jit import compiler

            if compiler.is_disabled():
                mode = "never"
                return False
            _spent = IMPORT_SECONDS
            while _helpers:
                compiler.register(_helpers.pop())
            self._compiled = self._compiled or compiler.compile_kernel(self.function)
        return True


kernel = Kernel


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(task: Callable[[Any], Any], parts: Iterable[Any], workers: int) -> list[Any]:
    """Run `task` on each part, on this thread and `workers - 1` more. Results have no order."""
    global _threads
    if workers == 1:
        return [task(part) for part in parts]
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


def beside(task: Callable[[], None], main: Callable[[], None]) -> None:
    """Run `task` on another thread while this one runs `main`."""
    with ThreadPoolExecutor(1, "kdstore") as pool:
        running = pool.submit(task)
        main()
    running.result()


def _before_fork() -> None:
    """Wait for other threads to finish compiling: a child would inherit their locks, held for ever.

    Fork handlers run newest first. Those of `logging` and the thread pool, imported above, take
    locks that such a thread may need, so they must come after this one. A store's comes before.
    """
    _fork.locks, _fork.is_clean = contextlib.ExitStack(), True
    _hold_through_fork(setup_lock)
    numba_lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if numba_lock:
        _hold_through_fork(numba_lock._lock)  # its own `acquire` takes no timeout


def _hold_through_fork(lock: Any) -> None:
    if lock.acquire(timeout=FORK_PATIENCE):
        _fork.locks.callback(lock.release)
    else:
        _fork.is_clean = False


def _after_fork_in_child() -> None:
    global _threads, setup_lock, mode
    _fork.locks.close()
    _threads, setup_lock = None, threading.RLock()
    if not _fork.is_clean:  # Numba was stopped halfway through something
        mode = "never"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _fork.locks.close(),
        after_in_child=_after_fork_in_child,
    )
