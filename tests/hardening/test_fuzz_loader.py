"""A corrupt file with valid checksums is rejected or served, and never crashes compiled code."""

import contextlib
import copy
import functools
import itertools
import warnings
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import event, given, note, settings, strategies as st

import recfast as rf
from recfast.persistence.container import read_container, write_container
from recfast.serving.results import iter_column_batches

from support import FIXTURES

FILES = {
    "models": sorted(FIXTURES.glob("saved-models/*/*.recfast")),
    "cases": sorted(FIXTURES.glob("saved-models/*/cases/*.recfast")),
}
HEADER_VALUES = [
    None,
    True,
    False,
    0,
    1,
    -1,
    3,
    2**31 - 200,
    2**40,
    10**30,
    0.5,
    -1e300,
    "",
    "cosine",
    "raw",
    [],
    [1],
    {},
]
HEADER_VALUES += [{"float": "nan"}, {"float": "inf"}, {"tuple": []}, {"dtype": "float64"}, {"seconds": 1e300}]
ARRAY_MUTATIONS = [
    lambda array: array[1:],
    lambda array: array[:0],
    lambda array: array[..., 1:],
    lambda array: array[::-1],
    lambda array: array.T,
    lambda array: array.reshape(-1),
    lambda array: array[:, np.newaxis],
    lambda array: np.concatenate([array, array]),
    lambda array: np.concatenate([array, array], axis=-1),
    np.zeros_like,
    *(functools.partial(np.asarray, dtype=dtype) for dtype in ("f4", "f8", "i4", "i8", "u8", "u1", "?")),
]
REQUESTS = {
    "recommend all": lambda model, args: list(iter_column_batches(model.recommend(k=5), True)),
    "recommend with rules": lambda model, args: model.recommend(
        [args.first_user, args.unknown_user], 40, block=[args.first_item], max_per=args.max_per, diversity=0.3
    ),
    "recommend_for": lambda model, args: model.recommend_for([args.first_item, args.last_item]),
    "similar_items": lambda model, args: model.similar_items(k=3),
    "similar_users": lambda model, args: model.similar_users(k=3),
    "explain": lambda model, args: model.explain(args.last_user, args.last_item),
    "predict": lambda model, args: model.predict(
        [args.first_user, args.last_user, args.unknown_user], [args.last_item, args.first_item, args.unknown_item]
    ),
    "update": lambda model, args: model.update(args.new_events),
    "recommend after update": lambda model, args: model.recommend(k=5),
}
MIN_EXAMPLES = 100  # per group of files; with fewer, the accepted fractions are too noisy to assert
MIN_LOADED_FRACTION, MIN_SUCCEEDED_FRACTION = 0.05, 0.5


@functools.cache
def build_arguments(source):
    """Return request arguments that are valid for the uncorrupted model at `source`."""
    model = rf.load(source)
    lists = model.recommend(k=1)
    users, items = list(lists) or [0], list(lists.catalogue)  # a model fitted on Spark may hold no users
    unknown_user, unknown_item = ("unknown" if isinstance(ids[0], str) else 987_654_321 for ids in (users, items))
    arguments = SimpleNamespace(
        first_user=users[0],
        last_user=users[-1],
        unknown_user=unknown_user,
        first_item=items[0],
        last_item=items[-1],
        unknown_item=unknown_item,
        max_per=dict.fromkeys(model.items.groups, 2) if model.items else None,
    )
    # The update's columns must match those of the fit.
    for ratings, times in itertools.product([[5, 4], None], [[1, 2], ["2024-01-01", "2024-01-02"], None]):
        events = rf.Interactions.from_arrays([users[-1], unknown_user], [unknown_item, items[-1]], ratings, times=times)
        with contextlib.suppress(rf.InputError, rf.InputTypeError):
            with contextlib.suppress(rf.UnsupportedError):  # a model fitted on Spark does not support `update`
                model.update(events)
            arguments.new_events = events
            return arguments
    raise AssertionError(f"{source.name} accepts no update")


def iter_json_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from iter_json_entries(node[key])


def corrupt_container(header, arrays, rng):
    def choose(choices):
        return choices[rng.integers(len(choices))]

    mutation_type, array_index = rng.integers(5), rng.integers(len(arrays))
    if mutation_type == 0:
        arrays[array_index] = choose(ARRAY_MUTATIONS)(arrays[array_index])
    elif mutation_type == 1 and arrays[array_index].size:
        arrays[array_index] = arrays[array_index].copy()
        extremes = [-1, 0, 1, 29, 30, 41, 255, 2**31 - 1, -(2**31), 2**62, np.nan, np.inf, 3e38]
        arrays[array_index].flat[choose([0, -1, rng.integers(arrays[array_index].size)])] = np.array(
            choose(extremes)
        ).astype(arrays[array_index].dtype)
    elif entries := list(iter_json_entries(choose(header["objects"])["fields"])):
        node, key = choose(entries)
        references = [{"array": int(array_index)}, {"object": int(rng.integers(len(header["objects"])))}]
        if mutation_type == 2 and rng.random() < 0.3:
            del node[key]
        else:
            node[key] = copy.deepcopy(choose(references if mutation_type == 3 else HEADER_VALUES))


@pytest.fixture
def outcomes():
    """Count outcomes across a test's examples, and fail if too few files load or too few requests succeed."""
    counts = Counter()
    yield counts
    assert counts["loaded"] >= MIN_LOADED_FRACTION * counts["files"], counts
    assert sum(counts[name] for name in REQUESTS) >= MIN_SUCCEEDED_FRACTION * len(REQUESTS) * counts["loaded"], counts


@pytest.mark.parametrize("group", FILES)
@settings(max_examples=max(settings().max_examples // len(FILES), MIN_EXAMPLES))
@given(st.integers(0, 2**64), st.sampled_from([1, 1, 2, 4]))
def test_corrupt_file_does_not_crash(limit_resources, tmp_path, monkeypatch, outcomes, group, seed, n_mutations):
    monkeypatch.setattr("os.fsync", lambda _: None)
    rng, path = np.random.default_rng(seed), tmp_path / f"{seed}"
    source = FILES[group][rng.integers(len(FILES[group]))]
    note(source)
    (header, arrays), arguments = read_container(source, 1), build_arguments(source)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(n_mutations):
            corrupt_container(header, arrays, rng)
        write_container(path, header, arrays)
        with limit_resources():
            event(load_and_run_requests(path, arguments, outcomes))
    path.unlink()


def load_and_run_requests(path, arguments, outcomes):
    outcomes["files"] += 1
    try:
        model = rf.load(path)
    except rf.FileError:
        return "rejected"
    outcomes["loaded"] += 1
    for name, request in REQUESTS.items():
        # Corrupt hyperparameters may raise any of these exceptions.
        with contextlib.suppress(rf.RecfastError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
            request(model, arguments)
            outcomes[name] += 1
    return "served"
