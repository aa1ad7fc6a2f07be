import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st
from scipy import sparse

import recfast as rf

from support import X, list_event_rows

FRAMES = {"dict": dict, "pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}
EVENT_LISTS = st.lists(
    st.tuples(st.integers(0, 3), st.sampled_from("abc"), st.integers(-1, 5), st.integers(0, 3)), min_size=1
)


@given(EVENT_LISTS, st.booleans())
def test_the_last_rating_is_by_time_then_by_row(tiny_chunks, rows, has_times):
    users, items, ratings, times = zip(*rows, strict=True)
    data = rf.Interactions.from_arrays(users, items, ratings, times=times if has_times else None)
    expected = {row[:2]: row[2] for row in sorted(rows, key=lambda row: row[3] * has_times)}
    stored = data.to_sparse().tocoo()
    assert len(data) == len(rows)
    assert (
        dict(zip(zip(data.users[stored.row], data.catalogue[stored.col], strict=True), stored.data, strict=True))
        == expected
    )


@given(EVENT_LISTS)
def test_an_amount_is_a_running_total_that_is_floored_at_zero(rows):
    users, items, weights, _ = zip(*rows, strict=True)
    data = rf.Interactions.from_arrays(users, items, weights=weights)
    expected = np.zeros((data.n_users, data.n_items))
    for user, item, weight in zip(data.user_index, data.item_index, weights, strict=True):
        expected[user, item] = max(expected[user, item] + weight, 0)
    np.testing.assert_array_equal(data.to_sparse().toarray(), expected)
    assert data.to_sparse().nnz == np.count_nonzero(expected)


def test_ratings_are_stored_unchanged():
    data = rf.Interactions.from_arrays([1, 1, 1], [1, 2, 3], [-1, 0, 0.05])
    assert data.to_sparse().data.tolist() == [-1, 0, 0.05]
    assert list_event_rows(data.filter(min_rating=0)) == [(1, 2, 0), (1, 3, 0.05)]
    assert len(rf.Interactions.from_arrays([1], [1], np.float32([0.7])).filter(min_rating=0.7)) == 1


@pytest.mark.parametrize("library", FRAMES)
def test_from_frame_supports_each_library(library):
    timestamps = [
        datetime.datetime(2024, 1, 1, hour, tzinfo=datetime.timezone(datetime.timedelta(hours=2))) for hour in (5, 6)
    ]
    frame = FRAMES[library]({"User ID": [2**62 + 1, 4], "sku": ["007", "nan"], "r": [4.5, 1], "Timestamp": timestamps})
    data = rf.Interactions.from_frame(frame, rating="r")
    assert list_event_rows(data) == [
        (4, "nan", 1, datetime.datetime(2024, 1, 1, 4)),
        (2**62 + 1, "007", 4.5, datetime.datetime(2024, 1, 1, 3)),
    ]
    assert data.columns == {"user": "User ID", "item": "sku", "rating": "r", "time": "Timestamp"}
    assert rf.Interactions.from_frame(frame, time=False).times is None
    if library != "dict":
        assert list_event_rows(rf.Interactions.from_frame(data.to_frame(library))) == list_event_rows(data)


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("users", [[2**62 + 1, None, 5], [7.0, float("nan"), 5.0], ["b", None, "a"], ["b", " ", "a"]])
def test_frame_rows_with_a_missing_id_are_dropped_and_counted(library, users):
    column = pd.array(users) if library == "pandas" else users
    frame = FRAMES[library]({"user": column, "item": ["x", "y", None], "qty": [-1, None, 2], "time": [1, 2, 3]})
    data = rf.Interactions.from_frame(frame)
    assert (list(data.users), list(data.catalogue), data.n_dropped) == ([users[0]], ["x"], 2)
    assert (data.weights.tolist(), data.times.tolist()) == ([-1], [1])
    assert "2 dropped for a blank id, 1 with a weight of 0 or less" in repr(data)
    assert len(rf.Interactions.from_frame(frame, weight=False, time=False)) == 1
    with pytest.raises(rf.InputError, match=r"users\[1\] is missing"):
        rf.Interactions.from_arrays([users[0], None], [1, 2])


@pytest.mark.parametrize("missing", [[], [None]])
@pytest.mark.parametrize(
    "build_frame",
    [
        lambda cells: pd.DataFrame({name: pd.Categorical(cells, ["z", "b", "a"]) for name in ("user", "item")}),
        lambda cells: pd.DataFrame({"user": cells, "item": cells}, dtype=object),
        lambda cells: pl.DataFrame({"user": cells, "item": cells}).cast(pl.Categorical),
        lambda cells: pl.DataFrame({"user": cells, "item": cells}).cast(pl.Enum(["z", "b", "a"])),
        lambda cells: pa.table({"user": pa.chunked_array([cells[:1], cells[1:]]), "item": cells}),
        lambda cells: pa.concat_tables(
            pa.table({"user": pa.array(part).dictionary_encode(), "item": part}) for part in (cells[:1], cells[1:])
        ),
    ],
)
def test_categorical_ids_are_decoded_without_unused_categories(build_frame, missing):
    data = rf.Interactions.from_frame(build_frame(["b", "a", *missing, "b"]))
    assert (list(data.users), list(data.catalogue), data.n_dropped) == (["a", "b"], ["a", "b"], len(missing))
    assert data.user_index.tolist() == data.item_index.tolist() == [1, 0, 1]


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("has_pyarrow", [True, False])
def test_iso_strings_in_frames(library, has_pyarrow, monkeypatch):
    def read_times(*times):
        frame = FRAMES[library]({"user": [1, 2], "item": [1, 2], "time": list(times)})
        with monkeypatch.context() as patch:
            if not has_pyarrow:
                patch.setattr("importlib.util.find_spec", lambda name: None)
            return rf.Interactions.from_frame(frame).times.tolist()

    expected = [datetime.datetime(2024, 3, 4, 10), datetime.datetime(2024, 3, 5)]
    assert read_times("2024-03-04T10:00:00", "2024-03-05T00:00:00") == expected
    assert read_times("2024-03-04T12:00:00+02:00", "2024-03-05T00:00:00Z") == expected
    assert read_times("2024-03-04 10:00", "2024-03-05T01:00+01:00") == expected
    for invalid_time in ("05/03/2024", None):
        with pytest.raises(rf.InputError, match=r"times\[1\]"):
            read_times("2024-03-04", invalid_time)


@pytest.mark.parametrize(
    "ids", [pd.Series(["b", "a"], dtype="category"), pl.Series(["b", "a"], dtype=pl.Categorical), iter("ba")]
)
def test_ids_from_categorical_series_and_iterators(ids):
    assert list_event_rows(rf.Interactions.from_arrays(ids, np.array([17850.0, 3.0]))) == [("a", 3), ("b", 17850)]


def test_signed_and_unsigned_ids_do_not_collide():
    ids = rf.Interactions.from_arrays([2**64 - 1, 5], [-1, 5])
    assert ids.users.find("users", [-1, 5]).tolist() == [-1, 0]
    assert ids.catalogue.find("items", [2**64 - 1, 5]).tolist() == [-1, 1]


def test_from_arrays_copies_its_input():
    columns = [np.arange(3), np.arange(3), np.ones(3), np.ones(3), np.arange(3), np.arange(3)]
    data = rf.Interactions.from_arrays(*columns)
    before = list_event_rows(data)
    for column in columns:
        column += 1
    assert list_event_rows(data) == before


def test_sparse_matrices():
    padded = sparse.csr_array(np.pad(X, (0, 1)))
    data = rf.Interactions.from_sparse(padded)
    assert (data.n_users, data.n_items, len(data)) == (4, 5, 8)
    repeated = sparse.coo_array(([1, 5, 0], ([0, 0, 0], [0, 0, 1])))
    assert rf.Interactions.from_sparse(repeated, "ratings").to_sparse().data.tolist() == [5, 0]
    assert rf.Interactions.from_sparse(repeated).to_sparse().data.tolist() == [6]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"users": [1, "1"]}, "users mixes numbers and strings"),
        ({"users": [1.5, 2]}, r"users\[0\] is the float 1.5"),
        ({"users": np.array([2.0**53, 1])}, "not an exact integer"),
        ({"users": [True, False]}, "ids are integers or strings"),
        ({"users": [b"a", b"b"]}, "ids are integers or strings"),
        ({"users": [-1, 2**63]}, "overflows 64-bit integers"),
        ({"users": np.ones((2, 1), int)}, "one-dimensional"),
        ({"items": [1]}, "items has 1 values, but 2 are required"),
        ({"ratings": [1, None]}, r"ratings\[1\] is nan"),
        ({"ratings": ["1", "2"]}, "ratings must hold real numbers"),
        ({"weights": [np.inf, 1]}, r"weights\[0\] is inf"),
        ({"times": ["2024-01-01", "03/04/24"]}, r"times\[1\] is '03/04/24'"),
        ({"times": np.array(["2024", "NaT"], "datetime64[s]")}, r"times\[1\] is missing"),
        ({"times": ["1701011212000"] * 2}, r"times\[0\] is '1701011212000'"),
        ({"times": np.ma.array([1, -999], mask=[0, 1])}, "masked values"),
        ({"catalogue": [1]}, r"items\[1\] is 2, which is not in the catalogue"),
        ({"catalogue": [1, 2, 1]}, "catalogue lists 1 more than once"),
    ],
)
def test_invalid_column_error_messages(overrides, message):
    with pytest.raises(rf.RecfastError, match=message):
        rf.Interactions.from_arrays(**{"users": [1, 2], "items": [1, 2]} | overrides)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"who": [1], "item": [1]}, "pass user=; its columns are 'who', 'item'"),
        (
            {"customer_id": [1], "visitor_id": [1], "item": [1]},
            "'customer_id' and 'visitor_id' both match the user role",
        ),
        ([[1, 2]], "expected a pandas, polars or Arrow frame"),
    ],
)
def test_ambiguous_or_invalid_frame_error_messages(frame, message):
    with pytest.raises(rf.RecfastError, match=message):
        rf.Interactions.from_frame(frame)
