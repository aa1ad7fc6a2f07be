"""Threads and the choice of SIMD level."""

import inspect
import os
import subprocess
import sys
import threading
import time

import pytest

import recfast as rf
from recfast.runtime import parallel


def test_tasks_wait_for_their_prerequisites():
    finished = []

    def run_task(index):
        time.sleep(0.02 if index % 3 == 0 else 0)
        finished.append(index)
        return index * 2

    prerequisites = [[index - 1] if index else [] for index in range(9)]
    assert parallel.run_tasks(run_task, 9, 4, prerequisites) == list(range(0, 18, 2))
    assert finished == list(range(9))


def test_tasks_run_concurrently():
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(parallel.run_tasks(lambda _: barrier.wait(), 3, 3)) == [0, 1, 2]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_exception_cancels_remaining_tasks_and_joins_threads(error):
    started = []

    def run_task(index):
        started.append(index)
        if index == 2:
            raise error

    with pytest.raises(error):
        parallel.run_tasks(run_task, 50, 4, [[index - 1] if index else [] for index in range(50)])
    assert started == [0, 1, 2]
    assert not [thread for thread in threading.enumerate() if thread.name == "recfast"]


def test_the_environment_sets_the_default_threads(monkeypatch):
    monkeypatch.setenv("RECFAST_THREADS", "5")
    assert rf.default_threads() == 5
    monkeypatch.setenv("RECFAST_THREADS", "0")
    with pytest.raises(rf.InputError, match="RECFAST_THREADS must be"):
        rf.default_threads()


def test_each_simd_level_loads_the_matching_module(level, dtype):
    kernels = rf.TopKIndex([[1]], dtype=dtype)._layout.kernels
    assert f"{level}_{dtype}" in kernels.__file__


@pytest.mark.parametrize(("requested", "expected"), [("", rf.simd_levels()[-1]), ("Baseline", "baseline"), ("mmx", "")])
@pytest.mark.subprocess
def test_the_environment_sets_the_simd_level(requested, expected):
    command = [sys.executable, "-c", "import recfast; print(recfast.simd_level())"]
    result = subprocess.run(command, env=os.environ | {"RECFAST_SIMD": requested}, capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0 if expected else 1, expected)
    assert (f"RECFAST_SIMD is {requested!r}" in result.stderr) == (not expected)


@pytest.mark.parametrize("name", rf.reference.__all__)
def test_reference_signatures_match_kernels(name):
    def get_parameters(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters]

    assert get_parameters(rf.reference) == get_parameters(rf.kernels) == get_parameters(rf)
