"""Rows are ordered by file path and position, whichever partitions Spark reads them in."""

import shutil

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions
from spark_support import IGNORE_PYSPARK_WARNINGS, assert_same_rows

import recfast as rf
from recfast.data.conversion.options import ConversionOptions
from recfast.models.requests import get_fitted_model
from recfast.spark.conversion import Converter
from recfast.spark.row_order import AmbiguousOrderError, check_order_independent
from recfast.spark.rows import concatenate_batches, find_row_order, partition_by_user

pytestmark = IGNORE_PYSPARK_WARNINGS

FILE_ROWS = {"a b": 100, "a!": 3000, "b": 10, "c": 1000}  # in sorted order, which URL encoding would change
ROW_COUNT = sum(FILE_ROWS.values())
TRANSFORMS = {
    "filter": lambda frame: frame.where("rating % 3 > 0").selectExpr("rating + 0 AS rating", "item", "user"),
    "cache": lambda frame: frame.where("rating > 5").cache(),
    "repartition": lambda frame: frame.repartition(3),
    "coalesce": lambda frame: frame.coalesce(2),
    "cached shuffle": lambda frame: frame.repartition(3).cache().alias("events"),
    "join": lambda frame: frame.sparkSession.range(5).toDF("user").hint("merge").join(frame, "user"),
    "outer join": lambda frame: frame.join(frame.select("user").distinct(), "user", "full"),
    "union": lambda frame: frame.where("rating < 2000").union(frame.where("rating >= 2000")),
    "random split": lambda frame: frame.randomSplit([1.0, 1.0], 0)[0],
    "sample": lambda frame: frame.sample(0.5, 0),
    "sort with ties": lambda frame: frame.withColumn("constant", frame.user * 0).orderBy("constant"),
    "limit": lambda frame: frame.limit(ROW_COUNT),
    "window": lambda frame: frame.selectExpr("*", "count(*) OVER (PARTITION BY item) AS n").where("n > 0"),
    "UDF": lambda frame: frame.withColumn("rating", functions.udf(abs, "long")("rating")),
    "explode": lambda frame: frame.withColumn("item", functions.explode(functions.array("item"))),
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Files in three formats. The rating is the row's index in source order."""
    directory, start = tmp_path_factory.mktemp("events"), 0
    for name, row_count in FILE_ROWS.items():
        index = np.arange(start, start := start + row_count)
        frame = pd.DataFrame({"user": index % 5, "item": index % 7, "rating": index})
        frame.to_parquet(directory / f"{name}.parquet", row_group_size=200)
        frame.to_csv(directory / f"{name}.csv", index=False)
        frame.to_json(directory / f"{name}.json", orient="records", lines=True)
    return directory


@pytest.fixture
def conflicting_files(tmp_path):
    pd.DataFrame({"user": [1], "item": [1], "rating": [1.0]}).to_parquet(tmp_path / "01.parquet")
    larger = {"user": [1, *range(2, 500)], "item": [1, *[2] * 498], "rating": [5.0, *[3.0] * 498]}
    pd.DataFrame(larger).to_parquet(tmp_path / "02.parquet")
    return tmp_path


@pytest.fixture(autouse=True)
def reset_session(spark):
    yield
    spark.catalog.clearCache()
    spark.conf.unset("spark.sql.files.maxPartitionBytes")


def read_events(frame):
    """Return the events as one task receives them."""
    choices = dict.fromkeys(("user", "item", "rating", "weight", "time", "event_type"))
    roles = (converter := Converter(frame.columns, choices, ConversionOptions())).roles
    (table,) = concatenate_batches(
        partition_by_user(frame, roles, find_row_order(frame, roles), 3).toArrow().to_batches(500)
    )
    return converter.to_interactions(table)


def fit_mean_rating(frame):
    return get_fitted_model(rf.spark.fit(rf.Popularity("rating"), frame)).data.mean_rating


@pytest.mark.parametrize("split_bytes", [5000, 128 << 20])
@pytest.mark.parametrize("extension", ["parquet", "csv", "json"])
@pytest.mark.parametrize("pattern", ["*", "a!"])
def test_file_order(spark, directory, pattern, extension, split_bytes):
    spark.conf.set("spark.sql.files.maxPartitionBytes", split_bytes)
    path = str(directory / f"{pattern}.{extension}")
    frame = spark.read.load(path, extension, "user long, item long, rating long", header=True)
    expected = np.arange(ROW_COUNT) if pattern == "*" else np.arange(100, 3100)
    np.testing.assert_array_equal(read_events(frame).ratings, expected)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformations_preserve_file_order(spark, directory, name):
    frame = TRANSFORMS[name](spark.read.parquet(str(directory / "*.parquet")))
    expected = np.sort(frame.toArrow()["rating"])
    np.testing.assert_array_equal(read_events(frame).ratings, expected)


def test_views_sorts_unions_and_weights(spark, directory):
    files = spark.read.parquet(str(directory / "*.parquet"))
    files.createOrReplaceTempView("events")
    weighted = spark.sql("SELECT user, item, rating AS quantity FROM events")
    np.testing.assert_array_equal(read_events(weighted).weights, np.arange(ROW_COUNT))
    for frame in (files, files.distinct()):
        descending = frame.orderBy(frame.rating.desc())
        np.testing.assert_array_equal(read_events(descending).ratings, np.arange(ROW_COUNT)[::-1])
    local = spark.createDataFrame([(0, 0, -1), (0, 0, -2)], files.schema)
    assert read_events(files.union(local)).ratings.tolist() == [*range(ROW_COUNT), -1, -2]


def test_partition_filters_still_prune_files(spark, tmp_path):
    events = spark.range(6).selectExpr("id AS user", "id AS item", "id AS rating", "id % 2 AS day")
    events.write.partitionBy("day").parquet(path := str(tmp_path / "events"))
    frame = spark.read.parquet(path).where("day = 1")
    shutil.rmtree(tmp_path / "events/day=0")
    assert sorted(read_events(frame).ratings) == [1, 3, 5]


@pytest.mark.parametrize("is_cached", [False, True])
def test_rating_in_last_file_takes_precedence(spark, conflicting_files, is_cached):
    frame, data = spark.read.parquet(str(conflicting_files)), rf.read_interactions(conflicting_files / "*.parquet")
    frame = frame.cache() if is_cached else frame
    assert fit_mean_rating(frame) == pytest.approx((5 + 3 * 498) / 499)
    model = rf.ItemKNN(min_rating=4).fit(rf.Interactions.from_arrays([7, 7], [1, 3], [5, 5]))
    assert_same_rows(rf.spark.recommend(model, frame), model.recommend_for(data))


def test_cache_is_used_after_source_file_is_deleted(spark, conflicting_files):
    frame = spark.read.parquet(str(conflicting_files)).cache()
    assert frame.count() == 500
    (conflicting_files / "01.parquet").unlink()
    assert len(read_events(frame.where("user > 1"))) == 498
    with pytest.raises(AmbiguousOrderError):
        read_events(frame)


def test_unknown_order_is_an_error_only_for_conflicts(spark, conflicting_files):
    frame = spark.read.parquet(str(conflicting_files)).distinct()
    with pytest.raises(rf.InputError, match=r"\(user 1, item 1\) has different ratings.*row order"):
        fit_mean_rating(frame)
    assert fit_mean_rating(frame.where("user > 1")) == 3


def test_event_types_depend_on_row_order(spark):
    frame = spark.createDataFrame([(1, 1, "return"), (1, 1, "purchase")], "user int, item int, event_type string")
    assert read_events(frame.repartition(2)).weights.tolist() == [-8, 5]
    with pytest.raises(AmbiguousOrderError, match="positive and negative weights"):
        read_events(frame.distinct())


@pytest.mark.parametrize(
    ("columns", "is_ambiguous"),
    [
        ({"rating": [1, 5, 5, 2]}, True),
        ({"rating": [5, 5, 5, 2]}, False),
        ({"rating": [1, 5, 3, 2], "time": [1, 1, 2, 2]}, False),
        ({"rating": [1, 5, 3, 2], "time": [2, 1, 2, 2]}, True),
        ({"rating": [np.nan, 5, np.nan, np.nan]}, False),
        ({"rating": [1, 5, np.nan, 2], "time": [1, 1, 2, 2]}, True),
        ({"rating": [1, 5, 3, 2], "time": [1, 1, 2, 2], "weight": [1, 1, -1, 1]}, True),
        ({"weight": [1, 5, 0, -2]}, False),
        ({"weight": [1, -5, 3, 2]}, True),
        ({"weight": [1, -5, 3, 2], "time": [1, 1, 1, 1]}, False),
    ],
)
def test_conflict_detection(columns, is_ambiguous):
    events = rf.Interactions.from_frame({"user": [1, 1, 1, 1], "item": [1, 1, 1, 2]} | columns)
    if is_ambiguous:
        with pytest.raises(AmbiguousOrderError, match="user 1, item 1"):
            check_order_independent(events)
    else:
        check_order_independent(events)
