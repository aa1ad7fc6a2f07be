"""The commands that change a saved model, and the guards against counting events twice."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import recfast as rf
from recfast.cli import main
from recfast.models.requests import get_fitted_model
from recfast.runtime.path_lock import lock_for_writing

from model_cases import DATA, TABLE

ORDERS = DATA.to_frame("pandas").rename(columns={"rating": "quantity"}).sort_values("time")


@pytest.fixture(params=["timed", "untimed"])
def model_bytes(request, tmp_path, monkeypatch):
    """Write day0.csv to day4.csv, fit a model on day0.csv, and return the model file's contents."""
    monkeypatch.chdir(tmp_path)
    for day in range(5):
        rows = ORDERS[ORDERS["time"] // 200 == day]
        rows.drop(columns=[] if request.param == "timed" else "time").to_csv(f"day{day}.csv", index=False)
    pd.DataFrame(TABLE).assign(tags=lambda rows: rows["tags"].str.join("|")).to_csv("items.csv", index=False)
    assert main(["fit", "day0.csv", "--items", "items.csv", "--tags", "tags", "--repeats", "allow", "-o", "model"]) == 0
    return Path("model").read_bytes()


def run_command(capsys, command, expected_code=0):
    capsys.readouterr()
    assert main(command.split()) == expected_code
    return capsys.readouterr()


def count_pairs():
    return get_fitted_model(rf.load("model")).data.matrix.size


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("day1.csv", "already has the events in day1.csv"),
        ("day0.csv", "already has the events in day0.csv"),
        ("day*.csv", "already has the events in day0.csv"),
        ("day2.csv renamed.csv", "already has the events in renamed.csv"),
        ("compressed.csv.gz", "already has these"),
        ("appended.csv", "bytes of appended.csv"),
        ("day2.csv copy2.csv", "contain the same events"),
    ],
)
def test_duplicate_events_are_rejected_unless_forced(model_bytes, capsys, files, cause):
    run_command(capsys, "update model day1.csv")
    day1, before = Path("day1.csv").read_bytes(), Path("model").read_bytes()
    Path("renamed.csv").write_bytes(day1)
    Path("copy2.csv").write_bytes(Path("day2.csv").read_bytes())
    Path("compressed.csv.gz").write_bytes(gzip.compress(day1))
    Path("appended.csv").write_bytes(day1 + b"".join(Path(f"day{n}.csv").read_bytes() for n in (2, 3)))
    error = run_command(capsys, f"update model {files}", 1).err
    assert (cause in error, "--force" in error, Path("model").read_bytes() == before) == (True, True, True)
    run_command(capsys, f"update model {files} --force")
    assert Path("model").read_bytes() != before


def test_overlapping_export_is_detected_by_timestamps(model_bytes, capsys):
    rows = pd.concat([pd.read_csv("day0.csv")[-20:], pd.read_csv("day1.csv")])[::-1]
    rows.to_parquet("overlap.parquet")
    error = run_command(capsys, "update model overlap.parquet", int("time" in rows)).err
    assert ("(user, item, time) events" in error) == ("time" in rows)


def test_empty_files_are_not_duplicates(model_bytes, capsys):
    Path("empty.csv").write_text(Path("day0.csv").read_text().splitlines(True)[0])
    for files in ("empty.csv day1.csv", "empty.csv", "empty.csv day2.csv", "day3.csv"):
        run_command(capsys, f"update model {files}")
    assert count_pairs() == (ORDERS["time"] < 800).sum()


@pytest.mark.subprocess
def test_concurrent_updates_wait_for_lock_and_store_both_batches(model_bytes):
    with lock_for_writing("model"):
        commands = ([sys.executable, "-m", "recfast", "update", "model", f"day{day}.csv"] for day in (1, 2))
        processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]
        assert all("waiting for another command" in process.stderr.readline() for process in processes)
        assert main(["recommend", "model", "-o", "lists.csv"]) == 0
    for process in processes:
        process.communicate(timeout=120)
    assert ([process.returncode for process in processes], count_pairs()) == ([0, 0], (ORDERS["time"] < 600).sum())
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_update_defaults_to_fitted_time_column(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, row in (("fitted", "1,2024-01-01"), ("late", "5,2023-01-01")):
        Path(name).write_text(f"user,item,rating,rated_on\n1,a,{row}\n")
    run_command(capsys, "fit fitted --time rated_on --model popularity --set by=rating -o model")
    run_command(capsys, "update model late")
    assert rf.load("model").predict(1, "a").tolist() == [1]


def test_evaluate_rejects_training_batches(model_bytes, capsys):
    run_command(capsys, "update model day1.csv")
    pd.read_csv("day0.csv")[10:].to_parquet("part.parquet")
    for files in ("day0.csv", "day1.csv day2.csv", "part.parquet"):
        assert "overlap the training events" in run_command(capsys, f"evaluate model {files}", 1).err
    assert "ndcg" in run_command(capsys, "evaluate model day2.csv").out


@pytest.mark.parametrize("name", ["hybrid", "als", "popularity", "buy-again"])
def test_basket_items_are_excluded_from_recommendations(model_bytes, capsys, name):
    run_command(capsys, f"fit day*.csv --model {name} --repeats allow -o model")
    output = run_command(capsys, "recommend model --basket i001 i002 -k 30").out
    assert ("i001" in output, "i002" in output, "i003" in output) == (False, False, True)


def test_users_are_removed(model_bytes, capsys):
    first, second = rf.load("model").users[:2]
    Path("erase.txt").write_text(f"{second}\nunknown\n")
    assert "removed 2 users; 1 of" in run_command(capsys, f"remove-users model {first} --users erase.txt").err
    exported = run_command(capsys, "recommend model").out.encode() + Path("model").read_bytes()
    assert [user.encode() in content for user in (first, second) for content in (model_bytes, exported)] == [1, 0, 1, 0]
    assert "pass their ids, or --users FILE" in run_command(capsys, "remove-users model", 1).err


def test_items_are_removed(model_bytes, capsys):
    run_command(capsys, "remove-items model i005 -o edited")
    run_command(capsys, "update edited day1.csv --items items.csv")
    for command in ("recommend {} -k 30", "similar {} -k 30"):
        assert ["i005" in run_command(capsys, command.format(path)).out for path in ("model", "edited")] == [
            True,
            False,
        ]


@pytest.mark.parametrize("command", ["update model day1.csv --items changed.csv", "update-items model changed.csv"])
def test_changed_item_row_is_applied(model_bytes, capsys, command):
    Path("changed.csv").write_text("id,title,family,tags\ni001,Renamed,f9,vegan\ni099,Added,f9,vegan\n")
    run_command(capsys, command)
    items = rf.load("model").items
    assert (items.titles_of(["i001", "i002", "i099"]), items.names[-1]) == (
        ["Renamed", "Item 2", "Added"],
        "tags=vegan",
    )


def test_event_log_as_item_table_only_inserts_items(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("may.csv").write_text("user,sku,description\n1,a,Red mug\n")
    Path("june.csv").write_text("user,sku,description\n2,a,damaged\n2,b,Tin lamp\n")
    run_command(capsys, "fit may.csv --items may.csv -o model")
    assert "replaced the rows of 0 items" in run_command(capsys, "update model june.csv --items june.csv").err
    assert rf.load("model").items.titles_of(["a", "b"]) == ["Red mug", "Tin lamp"]
