"""Compile kernels with Numba, and keep the machine code on disk. Importing this imports Numba."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

import kdstore.kernels.jit.simd  # noqa: F401  (teaches Numba the operations in lanes.py)
from kdstore.kernels.jit.disk_cache import DiskCache

# Without Numba's runtime there are no atomic reference counts on the arrays that helpers take.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_sources = sorted(Path(__file__).parents[1].rglob("*.py"))  # all of kernels/
SOURCE_HASH = hashlib.sha256(b"".join(path.read_bytes() for path in _sources)).hexdigest()[:12]


def is_disabled() -> bool:
    """Whether the user has set NUMBA_DISABLE_JIT."""
    return bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]


def register(function: Callable[..., Any]) -> None:
    """Let kernels call `function`."""
    register_jitable(forceinline=True, **OPTIONS)(function)


def compile_kernel(function: Any) -> Any:
    # Numba names cache files after the function and watches only the function's own file.
    # With the hash in the name, a change to any helper is a new cache entry.
    function.__qualname__ = f"{function.__name__}_{SOURCE_HASH}"
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile in every process
        dispatcher._cache = DiskCache(function)  # in place of `enable_caching()`
    return dispatcher


def entry_point(dispatcher: Any, args: tuple[Any, ...]) -> Callable[..., Any]:
    return dispatcher.compile(tuple(numba.typeof(arg) for arg in args))


class _Notice(event.Listener):
    """Tells a person at a terminal why the first large job pauses."""

    told = False

    def on_start(self, event: Any) -> None:
        ours = event.data["dispatcher"].py_func.__qualname__.endswith(SOURCE_HASH)
        if ours and not self.told and sys.stderr and sys.stderr.isatty():
            self.told = True
            print("kdstore: compiling for this machine; later runs reuse it", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Notice())
