"""The binding to SciPy's BLAS: signatures, argument checks, the GIL, thread limits and fork."""

import contextlib
import ctypes
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.linalg import cython_blas, cython_lapack
from threadpoolctl import threadpool_limits

from recfast.kernels._native.blas import Routines, get_signature, mirror_tile
from recfast.kernels.linalg import blas, tiles

CAPSULES = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
TIMEOUT_SECONDS = 60
EIGH_BUFFERS = np.empty(2), np.empty(21), np.empty(13, np.int64)


def create_capsule(pointer, name):
    """The capsule borrows `name`, so the caller keeps it alive."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return prototype(("PyCapsule_New", ctypes.pythonapi))(pointer, name, None)


def get_routines():
    with blas.limit_blas_threads(), blas.use_blas() as routines:
        return routines


def get_thread_counts():
    return {library.num_threads for library in blas._load_libraries()[1]}


@pytest.fixture
def three_blas_threads():
    with threadpool_limits(3, "blas"):
        if get_thread_counts() != {3}:
            pytest.skip("threadpoolctl cannot control this BLAS")
        yield


@pytest.mark.parametrize(("integer", "is_ilp64"), [("int", False), ("int64_t", True), ("npy_int64", True)])
def test_signatures_must_have_the_configured_integer_width(monkeypatch, integer, is_ilp64):
    signatures = {name: re.sub(r"\w*int\w*", integer, get_signature(capsule)) for name, capsule in CAPSULES.items()}
    monkeypatch.setattr(blas, "get_signature", str)
    blas.bind_routines(signatures, is_ilp64)
    with pytest.raises(ImportError, match="sgemm has an unsupported signature"):
        blas.bind_routines(signatures, not is_ilp64)


def test_offsets_past_32_bits_need_ilp64():
    dimensions = []
    gemm = ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 13)(lambda *args: dimensions.append(args[12][0]))
    name = b"recording gemm"
    capsules = {"sgemm": create_capsule(gemm, name)}
    ones = np.ones((2, 2), np.float32)
    out = np.lib.stride_tricks.as_strided(ones, strides=(4 * 2**32, 4))  # never dereferenced
    with pytest.raises(OverflowError, match="32-bit"):
        Routines(capsules, False).gemm(out, ones, ones, 1, 0)
    Routines(capsules, True).gemm(out, ones, ones, 1, 0)
    assert dimensions == [2**32]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda routines, a: routines.gemm(a, a[:3], a, 1, 0), "do not match"),
        (lambda routines, a: routines.gemm(a.T, a, a, 1, 0), "must be row-major"),
        (lambda routines, a: routines.syrk(a, a[:, ::2], 1), "row-major or column-major"),
        (lambda routines, a: routines.syrk(a, a[::-1], 1), "row-major or column-major"),
        (lambda routines, a: routines.syrk(a, a[:, :0], 1), "empty"),
        (lambda routines, a: routines.trmm(a, a[:3, :3], False, 1), "expected a tile of shape"),
        (lambda routines, a: routines.potrf(a[:3]), "expected a tile of shape"),
        (lambda _, a: mirror_tile(a, 0, 4, 0, 5), "outside"),
    ],
)
def test_invalid_tiles_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call(get_routines(), np.eye(4))


@pytest.mark.parametrize(
    "call",
    [
        lambda routines, a: routines.gemm(a, a, a, 1, 0),
        lambda routines, a: routines.syrk(a, a, 0),
        lambda routines, a: routines.trmm(a, a, False, 1),
        lambda routines, a: routines.trmm(a.T, a, False, 1),
        lambda routines, a: routines.potrf(a),
        lambda routines, a: routines.trtri(a),
        lambda routines, a: routines.lauum(a),
        lambda routines, a: routines.syevd(a, *EIGH_BUFFERS),
    ],
)
def test_routines_release_the_gil(call):
    """With forced switches disabled, another thread runs only if the call releases the GIL."""
    routines, matrix = get_routines(), np.eye(2)
    lock, progress = threading.Lock(), []
    observer = threading.Thread(target=lambda: (lock.acquire(), progress.append(True)))
    call(routines, matrix)
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(10_000)
    try:
        lock.acquire()
        observer.start()
        lock.release()
        for _ in range(1_000_000):
            call(routines, matrix)
            if progress:
                break
        assert progress
    finally:
        sys.setswitchinterval(switch_interval)
        observer.join()


def test_tasks_run_with_one_blas_thread(monkeypatch, three_blas_threads):
    """The fit runs on another thread than the one that set a limit through threadpoolctl."""
    counts = set()
    monkeypatch.setattr(tiles, "mirror_tile", lambda *_: counts.update(get_thread_counts()))
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(tiles.invert_in_place, np.eye(600), 4).result()
    assert counts == {1}
    assert get_thread_counts() == {3}


def test_overlapping_limits_do_not_block_and_the_last_restores(three_blas_threads):
    first, second = contextlib.ExitStack(), contextlib.ExitStack()
    with ThreadPoolExecutor(1) as executor:
        first.enter_context(blas.limit_blas_threads())
        executor.submit(second.enter_context, blas.limit_blas_threads()).result(TIMEOUT_SECONDS)
        first.close()
        with blas.use_blas():
            assert get_thread_counts() == {1}
        executor.submit(second.close).result(TIMEOUT_SECONDS)
    assert get_thread_counts() == {3}


def test_the_limit_is_restored_after_a_failure(three_blas_threads):
    assert not tiles.invert_in_place(-np.eye(3), 2)
    assert get_thread_counts() == {3}


def test_a_limit_of_one_is_never_raised(monkeypatch):
    requested = []
    monkeypatch.setattr(blas, "_set_thread_count", lambda _, count: requested.append(count))
    with threadpool_limits(1, "blas"):
        assert tiles.invert_in_place(np.eye(600), 4)
    assert not requested


def test_a_thread_local_limit_is_set_in_each_worker(monkeypatch):
    class ThreadLocalLibrary(threading.local):
        internal_api, num_threads = "mkl", 8

        def set_num_threads(self, count):
            self.num_threads = count

    routines, library, barrier = get_routines(), ThreadLocalLibrary(), threading.Barrier(3)
    monkeypatch.setattr(blas, "_load_libraries", lambda: (routines, [library]))
    monkeypatch.setattr(blas, "_get_max_concurrent_calls", lambda: 3)
    graph, counts = tiles._TaskGraph(), []
    for _ in range(3):
        graph.add_task(lambda _: (barrier.wait(TIMEOUT_SECONDS), counts.append(library.num_threads)), writes=[])
    graph.run(tiles.MIN_FLOPS_FOR_THREADS, 3)
    assert (counts, library.num_threads) == ([1, 1, 1], 8)


def test_concurrent_calls_do_not_exceed_the_library_limit(monkeypatch):
    monkeypatch.setattr(blas, "_get_max_concurrent_calls", lambda: 2)
    graph, counts, barrier = tiles._TaskGraph(), [], threading.Barrier(2)

    def count_calls(_):
        counts.append(len(blas._state.active_calls))
        barrier.wait(TIMEOUT_SECONDS)

    for _ in range(400):
        graph.add_task(count_calls, writes=[])
    graph.run(tiles.MIN_FLOPS_FOR_THREADS, 8)
    assert max(counts) == 2


FORK_PRELUDE = """
import os, signal, sys, threading, warnings, numpy as np, recfast as rf
from recfast.kernels.linalg import blas
warnings.simplefilter("ignore", DeprecationWarning)
rng = np.random.default_rng(0)
data = rf.Interactions.from_arrays(rng.integers(900, size=9000), rng.integers(600, size=9000))
def fit_models():
    return [model(threads=2).fit(data).recommend(k=5).top.scores.tobytes() for model in (rf.GraphFilter, rf.EASE)]
def assert_in_child(check):
    if not (pid := os.fork()):
        signal.alarm(60)
        os._exit(0 if check() else 1)
    assert os.waitpid(pid, 0)[1] == 0
"""
FORK_SCRIPTS = {
    "during fits": """
expected, stop = fit_models(), threading.Event()
def fit_until_stopped():
    while not stop.is_set():
        assert fit_models() == expected
threading.Thread(target=fit_until_stopped).start()
try:
    for _ in range(5):
        assert_in_child(lambda: fit_models() == expected)
finally:
    stop.set()
""",
    "during a call": """
from threadpoolctl import threadpool_limits
libraries = blas._load_libraries()[1]
threadpool_limits(3, "blas")
entered, forked, completed_calls = threading.Event(), threading.Event(), []
def hold_limit():
    with blas.limit_blas_threads():
        with blas.use_blas():
            entered.set()
            while not (blas._state.forking_threads or forked.wait(0.001)):
                pass
            completed_calls.append(True)
        forked.wait()
threading.Thread(target=hold_limit).start()
entered.wait()
try:
    assert_in_child(lambda: completed_calls and fit_models() and all(each.num_threads == 3 for each in libraries))
finally:
    forked.set()
""",
    "during the import of SciPy": """
assert "scipy.linalg" not in sys.modules
importing = threading.Event()
class ImportObserver:
    def find_spec(self, name, *_):
        if name.startswith("scipy.linalg."):
            importing.set()
sys.meta_path.insert(0, ImportObserver())
threading.Thread(target=fit_models).start()
importing.wait()
assert_in_child(fit_models)
""",
}


@pytest.mark.subprocess
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, which system libraries on macOS do not support")
@pytest.mark.parametrize("case", FORK_SCRIPTS)
def test_a_forked_child_can_fit(case):
    command = [sys.executable, "-c", FORK_PRELUDE + FORK_SCRIPTS[case]]
    result = subprocess.run(command, capture_output=True, text=True, timeout=5 * TIMEOUT_SECONDS)
    assert (result.returncode, result.stderr) == (0, "")
