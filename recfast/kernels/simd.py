"""Selection among the builds of the compiled kernels: one per SIMD level and precision."""

import functools
import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from recfast.errors import InputError
from recfast.kernels import _native
from recfast.kernels._native import cpu

if TYPE_CHECKING:
    from recfast.kernels._native.build import Build


class _LazyBuild:
    """The compiled modules of one level and precision, each imported on first use."""

    def __init__(self, level: str, dtype: np.dtype[Any]) -> None:
        self._package = f"{_native.__name__}.{level}_{dtype.name}"

    def __getattr__(self, name: str) -> Any:
        module = importlib.import_module(f"{self._package}.{name}")
        setattr(self, name, module)
        return module


def simd_levels() -> list[str]:
    """Return the SIMD levels that this machine supports, slowest first."""
    supported = ["baseline", *cpu.get_arm_levels(), *cpu.get_x86_levels()]  # a universal build has the levels of both
    return [level for level in supported if Path(_native.__path__[0], f"{level}_float32").is_dir()]


def simd_level() -> str:
    """Return the SIMD level in use: the fastest supported, unless `RECFAST_SIMD` set another before the import."""
    return _level


def has_int8_kernels() -> bool:
    """Return whether the level in use has a build of `byte_topk`."""
    return _level in ("avx2", "avx512")


def get_kernels(dtype: np.dtype[Any]) -> Build:
    """Return the compiled modules for `dtype` at the SIMD level in use."""
    return _get_build(_level, dtype)


def _select_level(requested: str) -> str:
    levels = simd_levels()
    if requested and requested not in levels:
        raise InputError(f"RECFAST_SIMD is {requested!r}, but this machine supports only {', '.join(levels)}")
    return requested or levels[-1]


_get_build = functools.cache(_LazyBuild)
_level = _select_level(os.environ.get("RECFAST_SIMD", "").lower())
