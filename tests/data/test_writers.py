import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
from hypothesis import example, given, strategies as st

import recfast as rf
from recfast.data.writers import ESCAPED_FORMULA, DictionaryColumn, stream_table, write_table
from recfast.serving.results import iter_column_batches

from model_cases import ITEMS, fit_model

READERS = {
    "csv": pd.read_csv,
    "TSV": lambda path: pd.read_csv(path, sep="\t"),
    "jsonl": lambda path: pd.read_json(path, lines=True),
    "parquet": pd.read_parquet,
}
NON_FORMULAS = ["007", "-5", "+49", "a-b", "a=b", 'say "hi",\nplease', "é", "NULL", "it's"]
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\uff1d1", "'=1", "''-5", "' @a"]
ID_TEXT = st.text("'-+=@\uff1d\uff0d \t\n\",.5aé", min_size=1, max_size=6).map(str.strip).filter(bool)


def build_identity_recommendations(ids):
    return rf.BuyAgain().fit(rf.Interactions.from_arrays(ids, ids)).recommend(ids)


@pytest.mark.parametrize("suffix", READERS)
def test_saved_file_matches_to_frame(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr("recfast.serving.results.ROWS_PER_BATCH", 50)
    model = fit_model("biased MF", items=ITEMS)
    lists = model.recommend([*model.users, "unknown user"], 4)
    lists.save(tmp_path / f"lists.{suffix}")
    actual = READERS[suffix](tmp_path / f"lists.{suffix}")
    pd.testing.assert_frame_equal(actual, lists.to_frame("pandas", titles=True), check_dtype=False, rtol=1e-6)


def test_formulas_are_escaped_and_other_ids_are_unchanged(tmp_path):
    ids = NON_FORMULAS + FORMULAS
    items = rf.ItemFeatures.from_matrix([[1]] * len(ids), ids, titles=ids)
    lists = rf.BuyAgain().fit(rf.Interactions.from_arrays(ids, ids), items=items).recommend(ids)
    lists.save(tmp_path / "lists.csv")
    with (tmp_path / "lists.csv").open(encoding="utf-8", newline="") as file:
        cells = [{row["user"], row["item"], row["title"]} for row in csv.DictReader(file)]
    assert cells == [{text} for text in NON_FORMULAS] + [{f"'{text}"} for text in FORMULAS]
    lists.save(tmp_path / "lists.jsonl")
    assert [json.loads(line)["item"] for line in (tmp_path / "lists.jsonl").read_bytes().splitlines()] == ids


def test_integer_ids_and_no_rows(tmp_path):
    model = rf.BuyAgain().fit(rf.Interactions.from_arrays([-5], [2**64 - 1]))
    model.recommend().save(tmp_path / "lists.csv")
    assert (tmp_path / "lists.csv").read_text() == f"user,rank,item,score,source\n-5,1,{2**64 - 1},1,model\n"
    model.recommend([]).save(tmp_path / "lists.parquet")
    assert pd.read_parquet(tmp_path / "lists.parquet").shape == (0, 5)
    model.recommend([]).save(tmp_path / "lists.csv")
    assert (tmp_path / "lists.csv").read_text() == "user,rank,item,score,source\n"
    with pytest.raises(rf.InputError, match=r"suffix must be one of \.csv"):
        model.recommend().save(tmp_path / "lists.txt")


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@given(ids=st.lists(ID_TEXT, max_size=5, unique=True))
@example(ids=["-Nx3ab", "'-Nx3ab", "-5", "'-5", "'"])
def test_ids_round_trip(suffix, tmp_path_factory, ids):
    ids, path = ["text", *ids], tmp_path_factory.mktemp("export") / f"lists.{suffix}"
    build_identity_recommendations(ids).save(path)
    assert list(rf.data.read_ids(path)) == ids
    events = rf.read_interactions(path)
    assert events.users.take(events.user_index).tolist() == ids
    assert events.catalogue.take(events.item_index).tolist() == ids


def test_formulas_after_any_whitespace_are_escaped_reversibly():
    spaces = filter(str.isspace, map(chr, range(sys.maxunicode)))
    texts, stream = ["\tx", "\r-5", *(f"{space}=1" for space in spaces)], io.BytesIO()
    stream_table([{"title": DictionaryColumn(np.array(texts, dtype=object), np.arange(len(texts)))}], stream, "csv")
    cells = [row["title"] for row in csv.DictReader(io.StringIO(stream.getvalue().decode(), newline=""))]
    assert cells == [f"'{text}" for text in texts]
    assert pc.replace_substring_regex(cells, ESCAPED_FORMULA, r"\1").to_pylist() == texts


def test_escaped_cells_are_counted_and_escaping_is_optional(tmp_path):
    lists = rf.BuyAgain().fit(rf.Interactions.from_arrays(["a", "b", "=c"], ["-Nx3ab"] * 3)).recommend()
    counts = [write_table([*iter_column_batches(lists, False)] * 2, tmp_path / f"lists.{suffix}") for suffix in READERS]
    assert counts == [8, 8, 0, 0]
    lists.save(tmp_path / "lists.csv", escape_formulas=False)
    assert pd.read_csv(tmp_path / "lists.csv")["item"].tolist() == ["-Nx3ab"] * 3


@pytest.mark.parametrize(("suffix", "expected"), [("csv", '"a,b",1,"a,b",1,"model"'), ("tsv", "a,b\t1\ta,b\t1\tmodel")])
def test_text_is_quoted_only_if_the_separator_requires_it(suffix, expected, tmp_path):
    build_identity_recommendations(["a,b"]).save(path := tmp_path / f"lists.{suffix}")
    assert path.read_text().splitlines()[1:] == [expected]


def test_a_long_cjk_file_name(tmp_path):
    build_identity_recommendations(["a"]).save(path := tmp_path / f"{'薦' * 80}.csv")
    assert list(rf.data.read_ids(path)) == ["a"]


@pytest.mark.subprocess
def test_saving_does_not_import_pandas(tmp_path):
    script = """
import sys, recfast as rf
lists = rf.BuyAgain().fit(rf.Interactions.from_arrays([1, 2], ["=a", "b,c"])).recommend()
for path in sys.argv[1:]:
    lists.save(path)
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, *(tmp_path / f"lists.{suffix}" for suffix in READERS)], check=True)
