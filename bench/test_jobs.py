"""Time recfast's call in each job with pytest-benchmark."""

import pytest

import recfast as rf
from bench.jobs import JOBS


@pytest.mark.parametrize("name", JOBS)
def test_speed(benchmark, request, name):
    if name == "score_pairs" and not hasattr(rf.Model, "score_pairs"):
        pytest.skip("this build of recfast has no Model.score_pairs")
    job = JOBS[name](request.config.getoption("--scale"))
    result = benchmark.pedantic(job.run, rounds=3, warmup_rounds=1)
    benchmark.extra_info.update(quality=job.format_quality(result), simd=rf.simd_level(), package=rf.__file__)
