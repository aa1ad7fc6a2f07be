"""Real files load with the same row counts as the standard library gives."""

import csv

import pytest

import recfast as rf
from recfast.data import guess_item_columns, read_ids

EVENT_COLUMNS = ["user", "item", "rating", "time"]
LATIN_1 = {"encoding": "latin-1"}


def count_lines(path):
    return sum(bool(line.strip()) for line in path.read_bytes().splitlines())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ml-100k/u.data", {"names": EVENT_COLUMNS}),
        ("ml-1m/ratings.tsv", {"names": EVENT_COLUMNS[:3]}),
        ("ml-latest-small/ratings.csv", {}),
        ("ml-latest-small/tags.csv", {}),
    ],
)
def test_event_files(dataset_directory, name, options):
    data = rf.read_interactions(dataset_directory / name, **options)
    assert (len(data), data.n_dropped) == (count_lines(dataset_directory / name) - ("names" not in options), 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ml-100k/u.item", {"names": ["id", "title", *(f"other {n}" for n in range(22))], **LATIN_1}),
        ("ml-100k/u.user", {"names": ["id", "age", "sex", "title", "zip"]}),
        ("ml-100k/u.genre", {"names": ["title", "id"]}),
        ("ml-1m/movies.dat", {"names": ["id", "title", "genres"], **LATIN_1}),
        ("ml-latest-small/movies.csv", {}),
    ],
)
def test_item_files(dataset_directory, name, options):
    features = rf.read_item_features(dataset_directory / name, **options)
    assert len(features) == count_lines(dataset_directory / name) - ("names" not in options)


def test_read_ids_parses_a_tag_list(dataset_directory):
    path = dataset_directory / "citeulike-a/tags.dat"
    assert list(read_ids(path)) == list(dict.fromkeys(path.read_text(encoding="utf-8").split()))


def test_movielens_item_columns_are_inferred(dataset_directory):
    assert guess_item_columns(dataset_directory / "ml-latest-small/movies.csv") == {
        "id": "movieId",
        "title": "title",
        "text": ["title"],
        "tags": ["genres"],
        "categories": [],
    }


def test_retail_log_loads_as_events_and_item_features(dataset_directory):
    pattern, rows = dataset_directory / "online-retail/*.csv", []
    for path in sorted(dataset_directory.glob("online-retail/*.csv")):
        rows += csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    customer_rows = [row for row in rows if row["CustomerID"]]
    features = rf.read_item_features(pattern, repeated="commonest")
    data = rf.read_interactions(pattern, catalogue=features.ids)
    assert (len(data), data.n_dropped) == (len(customer_rows), len(rows) - len(customer_rows))
    assert data.weights.tolist() == [float(row["Quantity"]) for row in customer_rows]
    assert data.users[data.user_index] == [int(float(row["CustomerID"])) for row in customer_rows]
    assert list(features.ids) == list(dict.fromkeys(row["StockCode"] for row in rows))
    assert guess_item_columns(pattern) == {
        "id": "StockCode",
        "title": "Description",
        "text": ["Description"],
        "tags": [],
        "categories": [],
    }
