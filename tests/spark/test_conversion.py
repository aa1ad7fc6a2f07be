"""Conversion on Spark matches `from_frame`, or raises an error that names the argument to pass."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from spark_support import IGNORE_PYSPARK_WARNINGS, assert_same_rows

import recfast as rf
from recfast.data.conversion.options import ConversionOptions
from recfast.spark.conversion import Converter, InferredSchema

pytestmark = IGNORE_PYSPARK_WARNINGS

ROW_COUNT = 240
RNG = np.random.default_rng(0)
USERS, ITEMS = RNG.integers(1, [[15], [25]], (2, ROW_COUNT)).tolist()


def sample_cells(*cells):
    return [cells[index] for index in RNG.integers(len(cells), size=ROW_COUNT)]


def format_users(*templates):
    return [template.format(user) for template, user in zip(sample_cells(*templates), USERS, strict=True)]


CASES = {
    "strings": (
        {
            "user": format_users("u{}", " u{}", "u{}\t", "\u00a0u{}\u3000", "NULL", ""),
            "item": [str(item) if item > 1 else "NA" for item in ITEMS],
            "rating": sample_cells("1", "4,5", " 5 ", "n/a", None),
            "date": sample_cells("01/02/2024", "02/01/2024", "03/02/2024"),
            "time": sample_cells("09:30", "17:00"),
        },
        {"decimal": ",", "time_format": "%d/%m/%Y %H:%M", "na_values": {"item": "NA"}},
    ),
    "event types": (
        {
            "user": format_users("{}", "00{}", "+{}", "{}.0", "NA"),
            "item": [float(item) if item > 1 else np.nan for item in ITEMS],
            "action": sample_cells("view", "purchase", "return", "gift"),
            "qty": sample_cells("1", "2", None),
            "visit": sample_cells("a", "b", None),
        },
        {"user_type": int, "event_weights": {"gift": 3, "view": 0.5}, "session": "visit"},
    ),
    "decimal and binary": (
        {
            "user": [text.encode() + b"\xe0" + b" " * (index % 3) for index, text in enumerate(format_users("{}"))],
            "item": [Decimal(item).quantize(Decimal("0.01")) for item in ITEMS],
            "rating": sample_cells(Decimal("1.5"), Decimal("4.1"), Decimal("5.0"), None),
            "date": sample_cells(20240131, 20240201, 20240301),
            "type": sample_cells("book", "film"),
        },
        {},
    ),
}


def convert_partition(columns, user_type=None, item_type=None, **options):
    row_count = len(next(iter(columns.values())))
    table = pa.table({"user": range(row_count), "item": range(row_count)} | columns)
    choices = dict.fromkeys(("user", "item", "rating", "weight", "time", "event_type"))
    options = ConversionOptions({"user": user_type, "item": item_type}, **options)
    converter = Converter(table.column_names, choices, options)
    return converter.to_interactions(table.select(list(converter.roles.values())).rename_columns(list(converter.roles)))


@pytest.mark.parametrize("name", CASES)
def test_fit_and_recommend_match_from_frame(spark, name):
    columns, arguments = CASES[name]
    data = rf.Interactions.from_frame(table := pa.table(columns), **arguments)
    frame, unfitted = spark.createDataFrame(table), rf.Popularity(half_life=None if data.times is None else "20d")
    expected = unfitted.with_settings().fit(data)
    actual = rf.spark.fit(unfitted, frame, partitions=3, **arguments)
    assert actual.catalogue == expected.catalogue
    assert (actual.columns, actual.event_weights) == (expected.columns, expected.event_weights)
    np.testing.assert_allclose(*(model.recommend_for([], 30).scores for model in (actual, expected)), rtol=1e-5)

    model = rf.ALS(4, 2).fit(data)
    arguments = {key: value for key, value in arguments.items() if key != "event_weights"}
    assert_same_rows(rf.spark.recommend(model, frame, 3, partitions=3, **arguments), model.recommend_for(data, 3))
    users = rf.spark.recommend(model, frame, 3, item=False, partitions=3, **arguments)
    assert_same_rows(users, model.recommend(k=3))


@pytest.mark.parametrize(
    ("columns", "arguments"),
    [
        ({"rating": ["4,5"]}, {"decimal": ","}),
        ({"weight": ["1,250.5"]}, {"decimal": "."}),
        ({"time": ["1,5"]}, {"decimal": ","}),
        ({"time": ["13/01/2024"]}, {"time_format": "%d/%m/%Y"}),
        ({"item": ["7", "NA"]}, {"na_values": {"item": ["NA"]}}),
        ({"item": ["NA"]}, {"na_values": {"item": []}}),
        ({"user": [Decimal(2**63)]}, {"user_type": str}),
        ({"item": [Decimal(10**25)]}, {"item_type": str}),
    ],
)
def test_cells_that_depend_on_other_partitions_require_an_argument(columns, arguments):
    with pytest.raises(rf.InputError, match="in a Spark partition") as raised:
        convert_partition(columns)
    assert [raised.value.parameter] == list(arguments)
    assert len(convert_partition(columns, **arguments)) == 1


@pytest.mark.parametrize(
    "columns",
    [{"item": ["a", "NA", "NULL"]}, {"item": ["7", "NULL", "8"]}, {"time": ["Jan 5, 2024", "13.01.2024"]}],
)
def test_cells_that_are_independent_of_other_partitions_are_accepted(columns):
    assert len(convert_partition(columns)) == 2


@pytest.mark.parametrize(
    ("partitions", "message"),
    [
        ([{"event": ["view"]}, {"event": ["book"]}], "event_type='event' or event_type=False"),
        ([{"time": [20240131]}, {"time": [20240132]}], "time_format="),
        ([{"time": [1_700_000_000]}, {"time": [1_700_000_000_000]}], "in seconds and in milliseconds"),
        ([{"rating": [np.nan], "weight": [1]}, {"rating": [4], "weight": [-1]}], "rating=False"),
    ],
)
def test_conflicting_partition_schemas_raise(partitions, message):
    first, second = (InferredSchema.from_interactions(convert_partition(columns)) for columns in partitions)
    assert first.merge(first) == first
    with pytest.raises(rf.InputError, match=message):
        first.merge(second)


def test_fit_compares_partitions(spark):
    frame = spark.range(1, 5).selectExpr("id AS user", "id AS item", "IF(id = 1, 1e12, 1e9) AS timestamp")
    with pytest.raises(rf.InputError, match="has Unix times in seconds and in milliseconds"):
        rf.spark.fit(rf.Popularity(), frame, partitions=16)
