"""Saving, pickling and copying, for every model."""

import copy
import json
import os
import pickle
import subprocess
import sys

import pytest

import recfast as rf

from model_cases import (
    DATA,
    EVENTS,
    ITEMS,
    MODELS,
    collect_recommendations,
    fit_model,
    get_user_history,
    parametrize_all_models,
    select_events,
)
from support import FIXTURES, assert_close

RELEASED_FORMAT_VERSION = 1


def collect_request_outputs(model):
    """Return the output of every request type as JSON values. The keys and ids must match the recorded fixtures."""
    results = {
        "lists": collect_recommendations(model, [*DATA.users[:6], "stranger"], max_per={"family": 3}, diversity=0.3)
    }
    results |= {"repr": repr(model), "basket": model.recommend_for(**get_user_history("u001"))}
    for name, request in {
        "items": lambda: dict(model.similar_items(DATA.catalogue[:3], 3)),
        "users": lambda: dict(model.similar_users(DATA.users[:3], 3)),
        "why": lambda: model.explain("u000", results["lists"]["u000"][0][0]).items,
        "ratings": lambda: model.predict("u000", DATA.catalogue[:3]).tolist(),
        "titles": lambda: model.items.titles_of(["i003"]),
    }.items():
        try:
            results[name] = request()
        except rf.UnsupportedError:
            results[name] = None
    return json.loads(json.dumps(results))


@parametrize_all_models
def test_save_pickle_and_copy_preserve_outputs(name, tmp_path):
    model, late_events = fit_model(name, items=ITEMS, half_life=300), select_events(EVENTS["times"] > 900)
    expected = collect_request_outputs(model)
    model.save(tmp_path / "model")
    loaded = rf.load(tmp_path / "model")
    loaded.save(resave_path := tmp_path / ("other" if os.name == "nt" else "model"))  # overwrites its source file
    copies = [rf.load(resave_path), *(pickle.loads(pickle.dumps(source)) for source in (model, loaded))]
    copies += [copy.deepcopy(model), copy.deepcopy(loaded), copy.copy(model), loaded]
    expected_after_update = collect_request_outputs(model.update(late_events))
    for model_copy in copies:
        assert collect_request_outputs(model_copy) == expected
        assert collect_request_outputs(model_copy.update(late_events)) == expected_after_update
    assert collect_recommendations(loaded.fit(DATA, items=ITEMS)) == collect_recommendations(
        model.fit(DATA, items=ITEMS)
    )


@pytest.mark.subprocess
def test_load_in_new_process_preserves_recommendations(tmp_path):
    models = {name: fit_model(name) for name in MODELS}
    for name, model in models.items():
        model.save(tmp_path / name)
    script = (
        "import json, sys, recfast as rf; results = [rf.load(path).recommend(k=6) for path in sys.argv[1:]];"
        "print(json.dumps([{user: (lists[user], lists.scores(user)) for user in lists} for lists in results]))"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script, *(tmp_path / name for name in models)], text=True)
    assert stdout.strip() == json.dumps([collect_recommendations(model) for model in models.values()])


@parametrize_all_models
def test_every_format_version_loads_with_recorded_outputs(name, level, request):
    """`--write-saved-models=VERSION` writes the missing files of a format version. Never replace a fixture."""
    released_path = FIXTURES / f"saved-models/{RELEASED_FORMAT_VERSION}/{name.replace(' ', '-')}.recfast"
    version_directory = request.config.getoption("--write-saved-models")
    if (
        version_directory
        and not (new_path := FIXTURES / "saved-models" / version_directory / released_path.name).exists()
    ):
        new_path.parent.mkdir(parents=True, exist_ok=True)
        model = fit_model(name, items=ITEMS, half_life=300)
        model.save(new_path)
        new_path.with_suffix(".json").write_text(json.dumps(collect_request_outputs(model)) + "\n")
    assert released_path.exists()
    for path in FIXTURES.glob(f"saved-models/*/{released_path.name}"):
        model, expected = rf.load(path), json.loads(path.with_suffix(".json").read_text())
        assert_close(collect_request_outputs(model), expected)
        assert "new" in model.update(rf.Interactions.from_arrays(["new"], ["i000"], [5], times=[1000])).users
