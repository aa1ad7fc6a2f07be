"""Access to SciPy's BLAS and LAPACK: single-threaded, from any number of threads, and safe across `fork`."""

import contextlib
import ctypes
import functools
import importlib
import itertools
import os
import re
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from recfast.kernels._native.blas import Routines, get_signature

# The pointer parameters that src/linalg/blas.pyx passes: c is char, i is an integer and r is the routine's real type.
PARAMETER_TYPES = {
    "gemm": "cciiirririrri",
    "syrk": "cciirrirri",
    "trmm": "cccciirriri",
    "potrf": "cirii",
    "lauum": "cirii",
    "trtri": "ccirii",
    "syevd": "ccirirriiii",
}
INTEGER_PATTERNS = {False: r"int|\w*blas_int", True: r"\w*int64(_t)?|\w*blas_int"}  # by is_ilp64
REAL_PATTERNS = {"s": r"float|\w+_s", "d": r"double|\w+_d"}


@dataclass
class _State:
    """Process-wide state, guarded by `condition`. `limit_holders` and `active_calls` map a token to a thread id."""

    condition: threading.Condition = field(default_factory=threading.Condition)
    limit_holders: dict[object, int] = field(default_factory=dict)
    active_calls: dict[object, int] = field(default_factory=dict)
    original_thread_counts: dict[Any, int] = field(default_factory=dict)
    forking_threads: set[int] = field(default_factory=set)


_state = _State()


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread until the last overlapping block exits. Enter it around a series of `use_blas` calls."""
    _register_fork_handlers()
    token = object()
    try:
        with _state.condition:  # also delays a fork until SciPy is imported: a child would inherit its import locks
            _state.limit_holders[token] = threading.get_ident()
            for library in _load_libraries()[1]:
                if not _has_thread_local_limit(library) and (thread_count := library.num_threads or 1) > 1:
                    _state.original_thread_counts[library] = thread_count
                    _set_thread_count(library, 1)
        yield
    finally:
        with _state.condition:
            _state.limit_holders.pop(token, None)
            # Ctrl-C can interrupt the cleanup of `use_blas`, whose slot would then stay taken.
            thread = threading.get_ident()
            _state.active_calls = {call: owner for call, owner in _state.active_calls.items() if owner != thread}
            _state.condition.notify_all()
            _restore_thread_counts()


@contextlib.contextmanager
def use_blas() -> Iterator[Routines]:
    """Yield the routines for one task, inside `limit_blas_threads`. A fork waits until the block exits.

    BLAS takes internal mutexes, which would stay locked in a child forked during a call.
    """
    token = object()
    with contextlib.ExitStack() as stack:
        stack.callback(_end_call, token)
        with _state.condition:
            _state.condition.wait_for(_can_start_call)
            _state.active_calls[token] = threading.get_ident()
        routines, libraries = _load_libraries()
        for library in libraries:
            if _has_thread_local_limit(library):
                stack.callback(library.set_num_threads, library.num_threads)
                library.set_num_threads(1)
        yield routines


def bind_routines(capsules: dict[str, object], is_ilp64: bool) -> Routines:
    """Check the signatures of SciPy's `capsules`, including their integer width, and bind them."""
    for (name, parameters), (prefix, real) in itertools.product(PARAMETER_TYPES.items(), REAL_PATTERNS.items()):
        patterns = {"c": "char", "i": INTEGER_PATTERNS[is_ilp64], "r": real}
        expected = ", ".join(rf"({patterns[parameter]}) \*" for parameter in parameters)
        if not re.fullmatch(rf"void \({expected}\)", signature := get_signature(capsules[prefix + name])):
            raise ImportError(f"SciPy's {prefix}{name} has an unsupported signature for {is_ilp64=}: {signature}")
    return Routines(capsules, is_ilp64)


@functools.cache
def _load_libraries() -> tuple[Routines, list[Any]]:
    """Return SciPy's routines, and threadpoolctl's controller of each loaded BLAS."""
    from threadpoolctl import ThreadpoolController

    config, blas, lapack = (
        importlib.import_module(f"scipy.{name}")
        for name in ("__config__", "linalg.cython_blas", "linalg.cython_lapack")
    )
    is_ilp64 = config.show("dicts")["Build Dependencies"]["blas"].get("cython blas ilp64", False)
    routines = bind_routines(blas.__pyx_capi__ | lapack.__pyx_capi__, is_ilp64)
    return routines, ThreadpoolController().select(user_api="blas").lib_controllers


@functools.cache
def _get_max_concurrent_calls() -> int:
    """Return OpenBLAS's compiled MAX_THREADS. It sizes a table of buffers, and overflowing that can abort."""
    limits = [sys.maxsize]
    for library in _load_libraries()[1]:
        if get_config := _find_openblas_function(library, "get_config"):
            get_config.restype = ctypes.c_char_p
            match = re.search(rb"MAX_THREADS=(\d+)", get_config())
            limits.append(int(match[1]) if match else 1)  # a sequential build need not be thread-safe
    return min(limits)


def _find_openblas_function(library: Any, name: str) -> Any:
    if library.internal_api != "openblas":
        return None
    symbols = (f"{prefix}openblas_{name}{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_", "_64"))
    return next((library.dynlib[symbol] for symbol in symbols if hasattr(library.dynlib, symbol)), None)


def _has_thread_local_limit(library: Any) -> bool:
    if library.internal_api == "openblas":  # Visual C++'s OpenMP limit is process-wide
        return library.threading_layer == "openmp" and sys.platform != "win32"
    return bool(library.internal_api == "mkl")


def _set_thread_count(library: Any, thread_count: int) -> None:
    """Set a process-wide limit. For OpenBLAS, threadpoolctl ignores every thread but the first that set one."""
    (_find_openblas_function(library, "set_num_threads") or library.set_num_threads)(thread_count)


def _restore_thread_counts() -> None:
    """Restore the original counts if no limit is held, except where other code has since set its own."""
    if not _state.limit_holders:
        for library, thread_count in _state.original_thread_counts.items():
            if library.num_threads == 1:
                _set_thread_count(library, thread_count)
        _state.original_thread_counts.clear()


def _can_start_call() -> bool:
    return not _state.forking_threads and len(_state.active_calls) < _get_max_concurrent_calls()


def _end_call(token: object) -> None:
    with _state.condition:
        _state.active_calls.pop(token, None)
        _state.condition.notify_all()


@functools.cache
def _register_fork_handlers() -> None:
    if sys.platform != "win32":
        # SciPy imports this and logging, which lock in their own handlers. Ours must run first, so it registers last.
        importlib.import_module("concurrent.futures.thread")
        os.register_at_fork(before=_pause_calls, after_in_parent=_resume_calls, after_in_child=_reset_in_child)


def _pause_calls() -> None:
    _state.condition.acquire()  # held across the fork
    _state.forking_threads.add(threading.get_ident())
    _state.condition.wait_for(lambda: set(_state.active_calls.values()) <= {threading.get_ident()})


def _resume_calls() -> None:
    _state.forking_threads.discard(threading.get_ident())
    _state.condition.notify_all()
    _state.condition.release()


def _reset_in_child() -> None:
    """Drop the limits of the threads that the child does not inherit."""
    global _state
    holders = {token: thread for token, thread in _state.limit_holders.items() if thread == threading.get_ident()}
    _state = _State(limit_holders=holders, original_thread_counts=_state.original_thread_counts)
    _restore_thread_counts()
