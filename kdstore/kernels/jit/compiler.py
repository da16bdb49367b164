"""Compile kernels with Numba, and keep the machine code on disk. Importing this imports Numba."""

import contextlib
import gc
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import codegen, compiler, event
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


class _HelperLibrary(codegen.JITCodeLibrary):
    """Stops at LLVM's intermediate form. A helper only ever runs inlined in a kernel, so making
    optimized machine code of it alone, and again of each helper above it, would double the wait."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        whole = self._final_module
        self._final_module = whole.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # for which LLVM emits nothing
        super()._finalize_final_module()
        self._emitted, self._final_module = self._final_module, whole


class _HelperCompiler(compiler.Compiler):
    def __init__(self, typing_context: Any, context: Any, library: Any, *rest: Any) -> None:
        library = _HelperLibrary(context.codegen(), "helper")
        super().__init__(typing_context, context, library, *rest)


def register(function: Callable[..., Any]) -> None:
    """Let kernels call `function`."""
    register_jitable(forceinline=True, pipeline_class=_HelperCompiler, **OPTIONS)(function)


def compile_kernel(function: Any) -> Any:
    # Numba names cache files after the function and watches only the function's own file.
    # With the hash in the name, a change to any helper is a new cache entry.
    function.__qualname__ = f"{function.__name__}_{SOURCE_HASH}"
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile in every process
        dispatcher._cache = DiskCache(function)  # in place of `enable_caching()`
    return dispatcher


def _signature(args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(numba.typeof(arg) for arg in args)


def is_at_hand(dispatcher: Any, args: tuple[Any, ...]) -> bool:
    """Whether the machine code for these arguments is in memory or on disk."""
    signature, cache = _signature(args), dispatcher._cache
    is_on_disk = isinstance(cache, DiskCache) and cache.has(signature, dispatcher.targetctx)
    return is_on_disk or signature in dispatcher.overloads


def entry_point(dispatcher: Any, args: tuple[Any, ...]) -> Callable[..., Any]:
    return dispatcher.compile(_signature(args))


class _Notice(event.Listener):
    """Tells a person at a terminal why the first large job pauses, and shortens the pause: Numba
    makes so many objects that looking for garbage among them takes a fifth of its time."""

    told = False
    was_collecting = False

    def on_start(self, event: Any) -> None:
        if not event.data["dispatcher"].py_func.__qualname__.endswith(SOURCE_HASH):
            return
        self.was_collecting = gc.isenabled()
        gc.disable()
        if not self.told and sys.stderr and sys.stderr.isatty():
            self.told = True
            print("kdstore: compiling for this machine; later runs reuse it", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        ours = event.data["dispatcher"].py_func.__qualname__.endswith(SOURCE_HASH)
        if ours and self.was_collecting:
            gc.enable()


event.register("numba:compile", _Notice())
