"""Helpers for the Spark tests."""

import contextlib
import time

import pandas as pd
import pytest

from recfast.spark.partitions import RddPartitions
from recfast.spark.serialization import serialize

IGNORE_PYSPARK_WARNINGS = pytest.mark.filterwarnings(
    "ignore:PySpark does not yet", "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


def assert_same_rows(frame, lists):
    actual = frame.toArrow().to_pandas().sort_values(["user", "rank"], ignore_index=True)
    expected = lists.to_frame("pandas").sort_values(["user", "rank"], ignore_index=True)
    assert len(actual)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_exact=True)


def create_partitions(spark, values, partition_count):
    return contextlib.closing(
        RddPartitions(spark.sparkContext.parallelize(values, partition_count).mapPartitions(serialize))
    )


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition.__name__} is still false after {timeout} s")
        time.sleep(0.2)
