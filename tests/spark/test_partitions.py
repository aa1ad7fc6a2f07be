"""Partitions, closures and results cross the JVM in bounded chunks. bench/spark_memory.py runs the full size."""

import sys

import numpy as np
import pytest
from pyspark import RDD, cloudpickle
from spark_support import IGNORE_PYSPARK_WARNINGS, create_partitions

import recfast as rf
from recfast.spark import broadcast, partitions as partitions_module
from recfast.spark.serialization import CHUNK_BYTES, deserialize, serialize

pytestmark = IGNORE_PYSPARK_WARNINGS
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def test_serialization_round_trips_in_bounded_chunks():
    values = [np.arange(300_000.0).reshape(600, 500).T, None, np.array(["é" * 300_000], object), np.empty((0, 3))]
    chunks = list(serialize(values))
    assert all(0 < len(chunk) <= CHUNK_BYTES for chunk in chunks)
    np.testing.assert_equal(list(deserialize(chunks)), values)


def test_fit_stores_one_large_partition_as_bounded_records(spark, monkeypatch):
    record_sizes, close = [], partitions_module.RddPartitions.close

    def measure_and_close(partitions):
        record_sizes.extend(partitions._chunks.map(len).collect())
        close(partitions)

    monkeypatch.setattr(partitions_module.RddPartitions, "close", measure_and_close)
    events = spark.range(300_000).selectExpr("md5(string(id DIV 3)) AS user", "id % 7 AS item")
    assert len(rf.spark.fit(rf.Popularity(), events, partitions=1).catalogue) == 7
    assert max(record_sizes) <= CHUNK_BYTES < sum(record_sizes) / 10


@pytest.mark.parametrize("partition_count", [1, 5])
def test_large_closures_and_results_are_transferred_in_batches(spark, monkeypatch, partition_count):
    collected_sizes, collect = [], RDD.collect

    def collect_and_measure(rdd):
        records = collect(rdd)
        collected_sizes.append(sum(map(len, records)))
        return records

    monkeypatch.setattr(RDD, "collect", collect_and_measure)
    monkeypatch.setattr(partitions_module, "MAX_COLLECT_BYTES", 1 << 20)
    monkeypatch.setattr(broadcast, "BROADCAST_BYTES", 1 << 20)
    vector, get_persisted = np.arange(300_000.0), spark.sparkContext._jsc.getPersistentRDDs
    persisted_count = len(get_persisted())
    with create_partitions(spark, [1, 2, 3], partition_count) as partitions:
        partitions = partitions.map(lambda value: value * vector)
        np.testing.assert_array_equal(partitions.reduce(lambda value: value + vector, np.add), 9 * vector)
        assert partitions.reduce(lambda value: value[1], max) == 3
    assert 0 < max(collected_sizes) <= 1 << 20
    assert len(get_persisted()) == persisted_count


def test_fit_raises_input_errors_of_tasks_on_the_driver(spark):
    events = spark.createDataFrame([(1, 1, float("inf")), (2, 1, 1.0)], "user int, item int, rating double")
    with pytest.raises(rf.InputError, match="ratings"):
        rf.spark.fit(rf.Popularity(), events, partitions=4)
