"""One table gives the same events, or the same error, from every source."""

import csv
import datetime
import json
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

import recfast as rf

STRINGS = ["ann", " ann ", "é", "a,b", 'say "hi"', "two\nlines", "007", "-Nx3", "nan", "NULL", "n/a", " ", "a;b|c"]
TIMESTAMPS = st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2030, 1, 1)).map(
    lambda timestamp: timestamp.replace(microsecond=0)
)
MAX_SHEET_INTEGER = 10**15 - 1  # a spreadsheet keeps 15 digits
IDS = [st.integers(-3, MAX_SHEET_INTEGER), st.integers(1, 4).map(float), st.sampled_from(STRINGS)]
CELLS = {
    "user": IDS,
    "item": IDS,
    "rating": [st.integers(-1, 5), st.floats(0, 5, width=16), st.sampled_from(["4.5", " 3", "n/a", "$2", "good"])],
    "quantity": [st.integers(-2, 9), st.sampled_from(["1", "\u22123", "1e2", "1,234"])],
    "time": [
        st.integers(1_600_000_000, 1_700_000_000),
        st.sampled_from([20240131, 20231201]),
        TIMESTAMPS,
        TIMESTAMPS.map(lambda timestamp: f"{timestamp} -0500"),
        st.sampled_from(["03/04/2024", "25/04/2024", "2024-03-31 03:00:00 BST"]),
    ],
    "event_type": [st.sampled_from(["view", "Add to cart", "PURCHASE", "return"]), st.sampled_from(["view", "zap"])],
}


@st.composite
def generate_table(draw):
    """Generate columns of one type each. The last column prevents empty rows, which the text readers skip."""
    n_rows = draw(st.integers(1, 6))
    names = ["user", "item", *draw(st.lists(st.sampled_from(list(CELLS)[2:]), unique=True, max_size=3))]
    table = {}
    for name in draw(st.permutations(names)):
        cells = draw(st.sampled_from(CELLS[name]))
        table[name] = draw(st.lists(cells, min_size=n_rows, max_size=n_rows))
        for row in draw(st.sets(st.integers(0, n_rows - 1), max_size=2 if name in ("user", "item") else 1)):
            table[name][row] = None
    return table | {"note": ["x"] * n_rows}


def write_files(table, directory):
    rows = list(zip(*table.values(), strict=True))
    with (directory / "events.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([table, *rows])
    pq.write_table(pa.table(table), directory / "events.parquet")
    lines = [json.dumps(dict(zip(table, row, strict=True)), default=str) for row in rows]
    (directory / "events.jsonl").write_text("\n".join(lines))
    (directory / "events.json").write_text(f"[{','.join(lines)}]")
    workbook = openpyxl.Workbook()
    for row in [list(table), *rows]:
        workbook.active.append(row)
    workbook.save(directory / "events.xlsx")
    return sorted(directory.iterdir())


def get_outcome(read, source):
    try:
        data = read(source)
    except rf.InputError as error:
        return {"parameter": error.parameter, "problem": str(error).partition(", column ")[2]}
    columns = {"users": list(data.users[data.user_index]), "items": list(data.catalogue[data.item_index])}
    for name in ("ratings", "weights", "times"):
        if (values := getattr(data, name)) is not None:
            columns[name] = list(map(str, values.astype("M8[us]") if values.dtype.kind == "M" else values))
    return columns | {"dropped": data.dropped, "n_rows": len(data) + data.n_dropped, "types": data.event_weights}


@settings(max_examples=200)
@given(table=generate_table())
def test_every_source_gives_the_same_outcome(tmp_path_factory, table):
    paths = write_files(table, tmp_path_factory.mktemp("sources"))
    outcomes = {path.name: get_outcome(rf.read_interactions, path) for path in paths}
    frames = {"dict": table, "arrow": pa.table(table), "polars": pl.DataFrame(table), "pandas": pd.DataFrame(table)}
    outcomes |= {name: get_outcome(rf.Interactions.from_frame, frame) for name, frame in frames.items()}
    expected = outcomes["dict"]
    assert outcomes == dict.fromkeys(outcomes, expected)
    assert "problem" in expected or expected["n_rows"] == len(table["note"])


@pytest.mark.subprocess
def test_from_frame_does_not_require_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import pandas, polars, recfast as rf
table = {"user": [" a", None, "b"], "item": [1, 2, 3], "rating": ["4,5", "1", ""], "time": ["2024-01-31"] * 3}
for frame in table, pandas.DataFrame(table), polars.DataFrame(table):
    data = rf.Interactions.from_frame(frame)
    print(list(data.users), data.ratings.tolist(), data.times[0].astype("M8[D]"), data.n_dropped)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("['a', 'b'] [4.5, nan] 2024-01-31 1\n" * 3, "")


@pytest.mark.parametrize("threads", [1, 3])
def test_multi_block_file_matches_from_frame(tmp_path, monkeypatch, threads):
    monkeypatch.setattr("recfast.data.readers.source.BLOCK_SIZE", 4096)
    rng = np.random.default_rng(0)
    users = [*map(str, rng.integers(50, size=3000)), *rng.choice(STRINGS, 3000).tolist()]
    table = {"user": users, "item": rng.integers(99, size=6000), "note": rng.choice(STRINGS, 6000).tolist()}
    pd.DataFrame(table).to_csv(tmp_path / "events.csv", index=False)
    outcome = get_outcome(lambda path: rf.read_interactions(path, threads=threads), tmp_path / "events.csv")
    assert outcome == get_outcome(rf.Interactions.from_frame, table)
    assert outcome["n_rows"] == 6000
