"""Every format, and multi-file input, gives the same result as one well-formed CSV file."""

import datetime
import gzip
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recfast as rf

from support import list_event_rows

TIMESTAMPS = [datetime.datetime(2024, 3, 25, 10), datetime.datetime(2024, 3, 4)]
EVENTS = {
    "userId": [1, None, 2.0],
    "sku": ["é", "x", "007"],
    "rating": [4.5, 1, 3],
    "time": [*TIMESTAMPS[:1] * 2, TIMESTAMPS[1]],
}
EXPECTED_ROWS = [(1, "é", 4.5, TIMESTAMPS[0]), (2, "007", 3, TIMESTAMPS[1])]
FORMATS = ["csv", "tsv", "csv.gz", "parquet", "jsonl", "jsonl.gz", "xlsx"]


def write_file(path, columns):
    rows = list(zip(*columns.values(), strict=True))
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    elif path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in [["A title\nin two lines"], [], list(columns), *rows]:
            workbook.active.append(row)
        workbook.save(path)
    else:
        if ".jsonl" in path.suffixes:
            lines = [json.dumps(dict(zip(columns, row, strict=True)), default=str) for row in rows]
        else:
            sep = "\t" if path.suffix == ".tsv" else ","
            lines = [sep.join("" if cell is None else str(cell) for cell in row) for row in [columns, *rows]]
        content = "".join(line + "\n" for line in lines).encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("name", ["it's", "r[1]"])
def test_each_format_gives_the_same_events(tmp_path, suffix, name):
    write_file(tmp_path / f"r1.{suffix}", {"user": [9], "item": [9]})
    data = rf.read_interactions(write_file(tmp_path / f"{name}.{suffix}", EVENTS))
    assert (list_event_rows(data), data.n_dropped, list(data.catalogue)) == (EXPECTED_ROWS, 1, ["007", "é"])
    assert "1 dropped for a blank id" in repr(data)


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_format_gives_the_same_items(tmp_path, suffix):
    table = {"id": [9, 3], "title": ["Space opera", None], "genres": ["Drama|Sci-Fi", "Drama"], "price": [None, 2.5]}
    path = write_file(tmp_path / f"items.{suffix}", table)
    for features, numbers in (
        (rf.read_item_features(path), ()),
        (rf.read_item_features(path, None, "title", "genres", (), "price"), "price"),
    ):
        expected = rf.ItemFeatures.from_frame(table, text="title", tags="genres", numbers=numbers)
        assert (features.ids, features.names) == (expected.ids, expected.names)
        assert features.matrix.toarray().tolist() == expected.matrix.toarray().tolist()


@pytest.mark.parametrize(
    ("suffix", "location"),
    [
        ("csv", "line 4"),
        ("csv.gz", "line 4"),
        ("parquet", "row 3"),
        ("jsonl", "line 3"),
        ("xlsx", "sheet 'Sheet', row 6"),
    ],
)
def test_invalid_value_error_has_file_and_location(tmp_path, suffix, location):
    write_file(tmp_path / f"a.{suffix}", EVENTS)
    write_file(tmp_path / f"b.{suffix}", EVENTS | {"rating": ["1", "unused", "good"]})
    with pytest.raises(
        rf.InputError, match=rf"b\.{suffix}, {location}, column 'rating': 'good' is not a finite number"
    ):
        rf.read_interactions(tmp_path / "*")


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "jsonl", "jsonl.gz", "xlsx"])
def test_truncated_file_is_rejected(tmp_path, suffix):
    path = write_file(tmp_path / f"a.{suffix}", {"user": list(range(5000)), "item": list(range(5000))})
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(rf.RecfastError, match=rf"a\.{suffix}"):
        rf.read_interactions(path)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_declared_column_types_are_preserved(tmp_path, suffix):
    table = {"item": ["7", "8"], "user": [2**63 - 1, -1], "rating": [True, False], "a/b": [["x, y", "z", None], None]}
    path = write_file(tmp_path / f"a.{suffix}", table)
    data = rf.read_interactions(path)
    assert (list(data.catalogue), list(data.users), data.ratings.tolist()) == (["7", "8"], [-1, 2**63 - 1], [1, 0])
    assert list(rf.read_interactions(path, item_type=int).catalogue) == [7, 8]
    assert rf.read_item_features(path, tags="a/b").names == ["a/b=x, y", "a/b=z"]
    with pytest.raises(rf.InputError, match="is not a scalar id"):
        rf.read_interactions(path, item="a/b")


def test_json_lines_error_has_the_invalid_line_number(tmp_path):
    path = tmp_path / "a.json"
    path.write_text('\ufeff{"user": 1, "item": 2}\r\n\r\n{"item": 3}\r\n{"item": 3, "user": 4}', encoding="utf-8")
    assert (len(data := rf.read_interactions(path)), data.n_dropped) == (2, 1)
    for text, line in (('{"user": 1, "item": 2}\n\n{"user": \n{"user": 1}\n', 3), ('{"user": 1}\n{"user": 1}{}', 2)):
        path.write_text(text)
        with pytest.raises(rf.InputError, match=f"line {line}: JSON Lines requires one complete JSON object"):
            rf.read_interactions(path)


def test_decimal_point_is_ambiguous_only_in_text_cells(tmp_path):
    table = {"user": [1], "item": [1], "qty": [1.234]}
    assert rf.read_interactions(write_file(tmp_path / "a.xlsx", table)).weights.tolist() == [1.234]
    with pytest.raises(rf.InputError, match="pass decimal="):
        rf.read_interactions(write_file(tmp_path / "a.xlsx", table | {"qty": ["1.234"]}))


def test_sheet_selection_in_a_workbook(tmp_path):
    workbook = openpyxl.load_workbook(path := write_file(tmp_path / "a.xlsx", EVENTS))
    workbook.create_sheet("Notes", 0).append(["Nothing here"])
    workbook.save(path)
    assert list_event_rows(rf.read_interactions(path)) == EXPECTED_ROWS
    workbook["Notes"].append(["user", "item"])
    workbook.save(path)
    assert (
        list_event_rows(rf.read_interactions(path, sheet="Sheet"))
        == list_event_rows(rf.read_interactions(path, sheet=1))
        == EXPECTED_ROWS
    )
    with pytest.raises(rf.InputError, match="'Notes', 'Sheet': pass sheet="):
        rf.read_interactions(path)
    with pytest.raises(rf.InputError, match="has no sheet 'May'"):
        rf.read_interactions(path, sheet="May")


def test_multiple_files_are_concatenated(tmp_path):
    second = write_file(tmp_path / "2.csv", {"Rating": [2, 3], "item": ["A1", "B"], "user": [6.0, None]})
    first = write_file(tmp_path / "1.csv", {"user": [5], "item": [7], "rating": [1]})
    (tmp_path / "0.csv").touch()
    data = rf.read_interactions(tmp_path / "*.csv")
    assert (data.ratings.tolist(), list(data.users), list(data.catalogue)) == ([1, 2], [5, 6], ["7", "A1"])
    assert data.n_dropped == 1
    assert rf.read_interactions([second, first]).ratings.tolist() == [2, 1]
    with pytest.raises(FileNotFoundError, match="no file matches"):
        rf.read_interactions(tmp_path / "*.tsv")
    with pytest.raises(rf.InputError, match=r"3\.parquet has a rating column"):
        rf.read_interactions([first, write_file(tmp_path / "3.parquet", {"user": [1], "item": [1]})])
    with pytest.raises(rf.InputError, match="has a rating column"):
        rf.read_interactions([write_file(tmp_path / "4.csv", {"user": [1], "item": [1]}), first])


def test_id_type_overrides_inference(tmp_path):
    path = write_file(tmp_path / "a.csv", {"user": ["007", "7"], "item": [1, 2]})
    data = rf.read_interactions(path, user_type=int, item_type=str)
    assert (list(data.users), list(data.catalogue)) == ([7], ["1", "2"])
    assert rf.read_interactions(path, catalogue=iter(["2", "A", "1"])).item_index.tolist() == [2, 0]
    with pytest.raises(rf.InputError, match="line 3, column 'user': 'x' is not a 64-bit integer"):
        rf.read_interactions(write_file(path, {"user": [1, "x"], "item": [1, 2]}), user_type=int)
    with pytest.raises(rf.InputError, match="user_type must be int, str or None"):
        rf.read_interactions(path, user_type="int")
