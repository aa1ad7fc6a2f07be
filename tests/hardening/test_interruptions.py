"""SIGINT, process termination and write errors lose no data. bench/interrupts.py measures SIGINT latency."""

import bisect
import copy
import itertools
import os
import signal
import subprocess
import sys
import threading
from functools import partial

import pytest

import recfast as rf
from recfast.kernels.linalg import blas

from model_cases import DATA, EVENTS, collect_recommendations, fit_model, parametrize_all_models, select_events

OUTPUT_NAMES = ["model.recfast", "lists.csv", "lists.jsonl", "lists.parquet"]
SAVE_SCRIPT = """
import os, resource, signal, sys, recfast as rf
model = rf.ALS(epochs=1).fit(rf.datasets.subscribers().interactions)
{fault_setup}
try:
    (model if sys.argv[1].endswith("recfast") else model.recommend()).save(sys.argv[1])
except rf.FileError as error:
    print(error)
"""
LIMIT_FILE_SIZE = "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
posix_only = pytest.mark.skipif(os.name == "nt", reason="POSIX signals and limits")


@pytest.fixture
def sigint_timer():
    """Yield a timer that sends SIGINT. Install the default handler, because background jobs ignore the signal."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield (timer := threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)))
    timer.cancel()
    signal.signal(signal.SIGINT, previous_handler)


def is_interrupted(call, n_calls):
    """Run `call`, raise KeyboardInterrupt after `n_calls` recfast function calls, and return whether it was raised."""
    counter = itertools.count()

    def raise_interrupt(frame, event, _):
        is_recfast_call = event == "call" and frame.f_globals.get("__name__", "").startswith("recfast.")
        if is_recfast_call and not frame.f_code.co_flags & 0x20 and next(counter) == n_calls:  # 0x20: CO_GENERATOR
            raise KeyboardInterrupt

    sys.setprofile(raise_interrupt)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@parametrize_all_models
@pytest.mark.parametrize("method", ["fit", "update", "recommend"])
def test_keyboard_interrupt_leaves_model_unchanged(name, method):
    early_events, late_events = (select_events((EVENTS["times"] < 800) == is_early) for is_early in (True, False))
    model, expected = fit_model(name, early_events), collect_recommendations(fit_model(name, early_events))
    call = {"fit": lambda: model.fit(DATA), "update": lambda: model.update(late_events), "recommend": model.recommend}[
        method
    ]
    n_calls = 0
    while is_interrupted(call, n_calls):
        assert collect_recommendations(model) == expected
        assert not blas._state.active_calls
        n_calls += 1 + n_calls // 2
    assert n_calls > 10


def test_interrupt_at_last_call_of_update_leaves_model_unchanged():
    early_events, late_events = (select_events((EVENTS["times"] < 800) == is_early) for is_early in (True, False))
    model = fit_model("hybrid", early_events)
    update_copy(model, late_events)  # fills the caches, so that each later update makes the same calls
    n_calls = bisect.bisect(
        range(10_000), False, key=lambda n: not is_interrupted(partial(update_copy, model, late_events), n)
    )
    before = dict(vars(model))
    assert is_interrupted(partial(model.update, late_events), n_calls - 1)
    assert vars(model) == before


def update_copy(model, events):
    return copy.copy(model).update(events)


@posix_only
def test_sigint_stops_long_running_fit(tiny_chunks, sigint_timer):
    model = fit_model("ALS", threads=4)
    expected, model.epochs = collect_recommendations(model), 10**6
    sigint_timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(DATA)
    assert collect_recommendations(model) == expected


@posix_only
@pytest.mark.subprocess
@pytest.mark.parametrize("name", OUTPUT_NAMES)
@pytest.mark.parametrize("is_killed", [False, True])
def test_write_error_or_termination_preserves_existing_file(tmp_path, name, is_killed):
    (path := tmp_path / name).write_bytes(b"earlier")
    terminate_on_limit = (
        "; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    )
    script = SAVE_SCRIPT.format(fault_setup=LIMIT_FILE_SIZE + terminate_on_limit * is_killed)
    result = subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True)
    assert path.read_bytes() == b"earlier"
    if is_killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert (result.stdout, result.stderr) == (f"cannot write {path}: File too large\n", "")
        assert list(tmp_path.iterdir()) == [path]
    fit_model("popularity").save(path)
    assert isinstance(rf.load(path), rf.Popularity)
    assert list(tmp_path.iterdir()) == [path]
