import os
from pathlib import Path

import hypothesis
import pytest

import recfast as rf
from recfast.kernels import simd
from recfast.runtime import parallel

hypothesis.settings.register_profile(
    "recfast",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("RECFAST_EXAMPLES", 60)),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("recfast")


def pytest_addoption(parser):
    parser.addoption("--write-saved-models", metavar="NAME", help="add missing files to fixtures/saved-models/NAME")


@pytest.fixture(params=rf.simd_levels())
def level(request, monkeypatch):
    """Run the test at each SIMD level that the CPU supports."""
    monkeypatch.setattr(simd, "_level", request.param)
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def tiny_chunks(monkeypatch):
    """Lower the chunk and batch thresholds, so that small inputs take the parallel and batched code paths."""
    monkeypatch.setattr(parallel, "MIN_CHUNK_COST", 1)
    monkeypatch.setattr("recfast.kernels.indexing.MIN_ROWS_PER_PARTITION", 3)
    monkeypatch.setattr("recfast.kernels.training.sgd.RATINGS_PER_BLOCK", 3)
    monkeypatch.setattr("recfast.kernels.training.bpr.POSITIVES_PER_CUBED_GRID_SIZE", 3)
    monkeypatch.setattr("recfast.kernels.training.bpr.MIN_ITEMS_PER_PARTITION", 7)
    monkeypatch.setattr("recfast.serving.pipeline.QUERIES_PER_BATCH", 7)
    monkeypatch.setattr("recfast.kernels.search.layouts.dense.MIN_QUERIES_FOR_REPACKING", 7)
    monkeypatch.setattr("recfast.kernels.search.layouts.dense.NORM_SORT_THRESHOLD", 1)
    monkeypatch.setattr("recfast.kernels.search.layouts.dense.CANDIDATE_COST", 1.9)
    monkeypatch.setattr("recfast.kernels.indexing.ROWS_PER_BATCH", 3)
    monkeypatch.setattr("recfast.kernels.search.retriever.MAX_ENTRIES_FOR_EAGER_LAYOUT", 1)


@pytest.fixture(scope="session")
def dataset_directory():
    """Return the directory of the public datasets. If it is missing, skip the test, or fail in CI."""
    directory = Path(os.environ.get("RECFAST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no datasets in {directory}: set RECFAST_DATA")
    return directory
