"""Each limit in docs/limits.md is enforced before allocation, in a process with 1 GB of spare address space."""

import mmap
import subprocess
import sys

import numpy as np
import pytest

import recfast as rf

pytestmark = [pytest.mark.subprocess, pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")]

SCRIPT = """
import resource, sys, tracemalloc, numpy as np, recfast as rf, scipy.linalg
from scipy import sparse
events = rf.Interactions.from_arrays(np.arange(60_000), np.arange(60_000), np.arange(60_000) % 2 + 4)
def broadcast_ones(n, *rest): return np.broadcast_to(np.float32(1), (n, *rest))
def create_empty(*shape): return sparse.coo_array(shape)
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 10**9,) * 2)
tracemalloc.start()
for call in sys.argv[1:]:
    tracemalloc.reset_peak()
    try:
        eval(call)
        print("succeeded")
    except rf.RecfastError as error:
        print(error if tracemalloc.get_traced_memory()[1] < 1e8 else "raised after allocating")
"""
EXPECTED_OUTCOMES = {
    "rf.top_k([1], create_empty(2**31, 1), 1)": "the limit is 2,147,483,520",
    "rf.top_k(create_empty(1, 2**31), create_empty(1, 2**31), 1)": "the limit is 2,147,483,520",
    "rf.top_k([1], [[1]], 2**31)": "k must be at most 2,147,483,520",
    "rf.top_k(broadcast_ones(10**5, 1), [[1]], 10**5)": "the lists would take 80.0 GB",
    "rf.top_k([1], create_empty(2**30, 1), 1)": "items would take",
    "rf.top_k(broadcast_ones(10**6, 10**4), broadcast_ones(1, 10**4), 1)": "would take 40.0 GB",
    "rf.accumulate_profiles(create_empty(10**6, 1), broadcast_ones(1, 10**4))": "the profiles would take 40.0 GB",
    "rf.LCG().random(2**32 + 1)": "n must be at most 4,294,967,296",
    "rf.Interactions.from_arrays([2**64], [1])": "overflows 64-bit integers",
    "rf.Interactions.from_arrays(*[np.broadcast_to(1, 2**32 + 1)] * 2)": "the limit is 4,294,967,296",
    "rf.Interactions.from_arrays(*[np.broadcast_to(1, 2**31 + 1)] * 2)": "would take",
    "rf.Interactions.from_sparse(create_empty(2**31, 1))": "the limit is 2,147,483,520",
    "rf.Interactions.from_sparse(create_empty(1, 2**30))": "would take",
    "rf.ItemFeatures.from_matrix(create_empty(1, 2**26 + 1))": "the limit is 67,108,864",
    "rf.ALS(4097)": "factors must be at most 4,096",
    "rf.BPR(65_537)": "factors must be at most 65,536",
    "rf.ALS(4096).fit(events)": "factors=4096 for",
    "rf.BPR(65_536).fit(events)": "factors=65536 for",
    "rf.BiasedMF(65_536).fit(events)": "factors=65536 for",
    "rf.EASE(min_rating=4).fit(events)": "would take 14.",
    "rf.Popularity().fit(events).recommend(k=60_000)": "the lists would take",
    "rf.Popularity(threads=4097)": "threads must be at most 4,096",
    "rf.top_k(create_empty(1, 2**31 - 128), create_empty(9, 2**31 - 128), 1)": "succeeded",
    "rf.accumulate_profiles([[1]], create_empty(1, 2**31 - 128))": "succeeded",
    "rf.Popularity().fit(events).recommend(7, k=10**30)": "succeeded",
}


@pytest.fixture(scope="module")
def outcomes():
    stdout = subprocess.check_output([sys.executable, "-c", SCRIPT, *EXPECTED_OUTCOMES], text=True)
    return dict(zip(EXPECTED_OUTCOMES, stdout.splitlines(), strict=True))


@pytest.mark.parametrize("call", EXPECTED_OUTCOMES)
def test_limit_is_enforced_before_allocation(outcomes, call):
    assert EXPECTED_OUTCOMES[call] in outcomes[call]


def test_csr_offsets_beyond_int32_are_supported():
    """Only the accessed pages are resident. bench/huge.py writes all of them."""
    nnz = 2**31 + 2
    indices, values = (np.frombuffer(mmap.mmap(-1, 4 * nnz), dtype) for dtype in (np.int32, np.float32))
    indices[-2:], values[-2:] = [1, 2], [3, 4]
    rows = rf.kernels.linalg.matrices.CSRMatrix(np.array([0, nnz - 2, nnz]), indices, values, 3)
    selector = rf.kernels.linalg.matrices.CSRMatrix.from_one_hot(np.array([1]), 2, values.dtype)
    assert rows[np.array([1, 1])].to_dense().tolist() == [[0, 3, 4]] * 2
    assert rf.kernels.linalg.profiles.sum_weighted_rows(selector, rows, False, 1)[0].to_dense().tolist() == [[0, 3, 4]]
