"""Compile the few loops that BLAS cannot run."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

_SIMD_CHECKSUM = zlib.crc32(Path(__file__).with_name("simd.py").read_bytes())


class _MachineCodeCache(FunctionCache):
    """numba's cache on disk, which loads a function without the compiler's start-up of half a second.

    Compiled functions must not hash strings, since only that start-up defines the symbols for it.
    """

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached function for `signature`, or None. It needs only numba's memory allocator."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Return numba's key, which covers only the function's file, with the checksum of the inlined simd.py."""
        return super()._index_key(signature, codegen), _SIMD_CHECKSUM


def compile_with_numba[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return numba's njit decorator with `options`, releasing the GIL, and caching if a directory is writable."""

    def decorate(function: Function) -> Function:
        compiled = njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # a read-only installation and home, as in many containers
            compiled._cache = _MachineCodeCache(function)
        return cast(Function, compiled)

    return decorate


def start_numba() -> None:
    """Load the rest of numba, and SciPy's BLAS with it, so that forked processes need not."""
    cpu_target.target_context.refresh()
