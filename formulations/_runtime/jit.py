"""Numba's configuration: code is cached on disk and releases the GIL, and compiling is logged."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import caching, event
from numba.extending import intrinsic

UNCACHED_WARNING = (
    "The compiled loops cannot be cached ({cause}), so every run compiles them again. Set "
    "NUMBA_CACHE_DIR to a writable directory."
)

log = logging.getLogger("duality")
_uncached_dispatchers: set[object] = set()


def jit_compile(function: Callable[..., object] | None = None, **options: Any) -> Any:
    """Decorate `function` with `numba.njit(**options)`.

    A function that Python calls must not return an array: Numba turns a KeyboardInterrupt during
    its conversion into a SystemError.
    """
    if function is None:
        return partial(jit_compile, **options)
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        dispatcher._cache = _SourceKeyedCache(function)
    except RuntimeError:  # no cache directory is writable
        _uncached_dispatchers.add(dispatcher)
    return dispatcher


class _TemporaryCacheLocator(caching.InTreeCacheLocator):
    """For a read-only install whose user has no writable home, as in many containers."""

    def get_cache_path(self) -> str:
        root = Path(tempfile.gettempdir(), f"svm-duality-cache-{os.getuid()}")
        return str(root / self.get_suitable_cache_subpath(self._py_file))

    def ensure_cache_path(self) -> None:
        if os.name != "posix":
            raise PermissionError("the owner of a temporary directory is checked only on POSIX")
        root = Path(self.get_cache_path()).parent
        root.mkdir(mode=0o700, exist_ok=True)
        # The cache holds pickles and machine code, so no other user may be able to write to it.
        status = root.lstat()
        if status.st_uid != os.getuid() or root.is_symlink() or status.st_mode & 0o077:
            raise PermissionError(f"{root} is not a private directory")
        super().ensure_cache_path()


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = (*caching.CacheImpl._locator_classes, _TemporaryCacheLocator)


class _SourceKeyedCache(caching.FunctionCache):
    """A cache that any edit to `formulations` or to the function's subpackage invalidates.

    Numba checks only the function's file, but inlines constants and callees from other files.
    """

    _impl_class = _CacheImplementation

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        root = Path(__file__).parents[2]
        subpackage = root.joinpath(*function.__module__.split(".")[:2])
        digests = _hash_sources(root / "formulations"), _hash_sources(subpackage)
        stamp = self._impl.locator.get_source_stamp(), digests
        self._cache_file = caching.IndexDataCacheFile(
            self.cache_path, self._impl.filename_base, stamp
        )

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        try:
            super().save_overload(signature, compile_result)
        except OSError as error:  # a full disk must not fail the solve
            _warn_once(UNCACHED_WARNING.format(cause=error.strerror))


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


@cache
def _hash_sources(directory: Path) -> str:
    sources = (path.read_bytes() for path in sorted(directory.rglob("*.py")))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start loading array[index] into the CPU cache, to hide the latency of random access."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer, int32 = context.get_value_type(types.voidptr), context.get_value_type(types.int32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        # The flags are: for reading, maximum locality, data cache.
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return types.void(array, types.intp), generate_code


@intrinsic
def fetch_add(context: Any, counter: Any, increment: Any) -> Any:
    """Atomically add `increment` to counter[0], and return its previous value."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, arguments[1], "seq_cst")

    return types.int64(counter, types.int64), generate_code


class _CompilationLogger(event.Listener):
    def on_start(self, compile_event: event.Event) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if isinstance(dispatcher._cache, _SourceKeyedCache):
            _warn_once("Compiling numerical loops. This takes a few seconds, and is cached.")
        elif dispatcher in _uncached_dispatchers:
            _warn_once(UNCACHED_WARNING.format(cause="no cache directory is writable"))

    def on_end(self, compile_event: event.Event) -> None:
        """Required by `Listener`."""


event.register("numba:compile", _CompilationLogger())
