"""Integration tests on a local cluster. tests/models/test_partitioned.py covers the hyperparameters without Spark."""

import contextlib
import datetime
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from pyspark import cloudpickle
from spark_support import IGNORE_PYSPARK_WARNINGS, assert_same_rows, create_partitions

import recfast as rf

from model_cases import DATA, ITEMS, MODELS, fit_model

pytestmark = IGNORE_PYSPARK_WARNINGS
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the executors cannot import this file

CONSTRAINTS = {"block": {"u001": ["i001", "i002"], None: ["i003"]}, "max_per": {"family": 3}, "diversity": 0.2}
PARTITIONED_MODELS = {
    "ALS": rf.ALS(4, 3),
    "kNN": rf.ItemKNN(),
    "EASE": rf.EASE(10),
    "trending": rf.Popularity(half_life=200),
}


@pytest.fixture(scope="module")
def events(spark):
    return spark.createDataFrame(DATA.to_frame("pyarrow").to_pylist()).cache()


def assert_similar_recommendations(model, reference):
    actual, expected = model.recommend_for(DATA, 5).top, reference.recommend_for(DATA, 5).top
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=0, atol=1e-3 * np.abs(expected.scores).max())
    assert (actual.indices == expected.indices).mean() > 0.98


def query_running_processes(processes, read):
    """Yield (process, `read(process)`) for each of `processes`, skipping Spark workers that have exited."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            yield process, read(process)


def is_copy_of(model, path, directory):
    model.save(expected := directory / "expected.recfast")
    return Path(path).exists() and Path(path).read_bytes() == expected.read_bytes()


def find_executors(root):
    commands = query_running_processes(root.children(True), psutil.Process.cmdline)
    return [process for process, arguments in commands if "CoarseGrainedExecutorBackend" in " ".join(arguments)]


@pytest.mark.parametrize("name", MODELS)
def test_recommend_matches_single_machine(spark, events, name):
    model, users = fit_model(name, items=ITEMS, half_life=300), [*DATA.users, "unknown", "u001"]
    frame = spark.createDataFrame([(user,) for user in [*users, None]], "user string")
    assert_same_rows(rf.spark.recommend(model, frame, 4, **CONSTRAINTS), model.recommend(users, 4, **CONSTRAINTS))
    assert_same_rows(rf.spark.recommend(model, events, 4, **CONSTRAINTS), model.recommend_for(DATA, 4, **CONSTRAINTS))


def test_allow_and_block_accept_iterators(spark, events):
    model = fit_model("ALS")
    lists = rf.spark.recommend(model, events, 3, iter(["i001", "i002"]), {"u001": map(str, ["i001"])})
    assert_same_rows(lists, model.recommend_for(DATA, 3, ["i001", "i002"], {"u001": ["i001"]}))


def test_errors_name_invalid_columns(spark):
    rows = [(1, "a", 1.0), (2, "a", None), (None, "b", None)]
    frame = spark.createDataFrame(rows, "user int, service string, qty double")
    with pytest.raises(rf.InputError, match="column 'qty': a missing value is not a finite number"):
        rf.spark.fit(rf.Popularity(), frame, item="service")
    model = rf.spark.fit(rf.Popularity(), frame.where("user IS DISTINCT FROM 2"), item="service")
    assert model.catalogue[:] == ["a"]
    with pytest.raises(rf.InputError, match="pass item="):
        rf.spark.recommend(model, frame.withColumnRenamed("service", "plan"))


def test_named_columns_integer_ids_dates_repeats_and_small_batches(spark, monkeypatch):
    monkeypatch.setattr(rf.spark, "ENTRIES_PER_BATCH", 10)
    rng, day = np.random.default_rng(0), datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    rows = [
        (u, i, float(r), day + datetime.timedelta(t))
        for u, i, r, t in rng.integers(1, [20, 15, 6, 3], (300, 4)).tolist()
    ]
    frame = spark.createDataFrame(rows, "`who.id` int, what int, stars double, at timestamp")
    names = {"user": "who.id", "item": "what", "time": "at"}
    data = rf.Interactions.from_arrays(*(column := list(zip(*rows, strict=True)))[:3], times=column[3])
    model = rf.ItemKNN(half_life="2d").fit(data)
    assert_same_rows(rf.spark.recommend(model, frame, 3, partitions=30, **names), model.recommend_for(data, 3))
    assert_same_rows(rf.spark.recommend(model, frame, 3, user="who.id", item=False), model.recommend(k=3))
    assert rf.spark.recommend(model, frame.limit(0), **names).count() == 0


def test_invalid_arguments_raise_on_driver(spark, events):
    model = fit_model("ALS")
    for call, message in [
        (lambda: rf.spark.recommend(model, spark.range(3).toDF("user")), "the known ids are strings"),
        (lambda: rf.spark.recommend(model, spark.range(3)), "its columns are 'id'"),
        (lambda: rf.spark.recommend(model, events, 0), "k must be at least 1"),
        (lambda: rf.spark.recommend(model, events, cold="warm"), "cold must be one of"),
        (lambda: rf.spark.recommend(model, events, na_values={"price": 0}), "na_values= names 'price'"),
        (lambda: rf.spark.recommend(model, events, event_weights={"view": 1}), "needs a column of event types"),
        (lambda: rf.spark.recommend(rf.ALS(), events), "not fitted"),
        (lambda: rf.spark.recommend(model, ["u001"]), "expected a Spark DataFrame"),
        (lambda: rf.spark.fit(rf.BPR(), events), "ALS, EASE, ItemKNN, Popularity"),
        (lambda: rf.spark.fit(rf.EASE(half_life=3), events, time=False), "half_life=? needs times"),
        (lambda: rf.spark.fit(model, events.limit(0)), "no events"),
    ]:
        with pytest.raises(rf.RecfastError, match=message):
            call()
    assert len(model.users) == DATA.n_users


@pytest.mark.parametrize("name", PARTITIONED_MODELS)
def test_fit_matches_single_machine(spark, events, name):
    get_persisted = spark.sparkContext._jsc.getPersistentRDDs
    before = events.count() and len(get_persisted())
    model = rf.spark.fit(PARTITIONED_MODELS[name].with_settings(), events, items=ITEMS, partitions=3)
    assert_similar_recommendations(model, PARTITIONED_MODELS[name].with_settings().fit(DATA, items=ITEMS))
    assert (len(model.users), len(get_persisted())) == (0, before)


def test_each_executor_maps_one_model_copy_and_uses_task_cpus(spark, events, tmp_path):
    def report_mapped_files(batches):
        import pyarrow as pa

        sum(map(len, batches))
        workers = query_running_processes(psutil.Process().parent().children(), psutil.Process.memory_maps)
        mapped = {region.path for _, regions in workers for region in regions if region.path.endswith("_python")}
        yield pa.record_batch({"mapped": [sorted(mapped)], "executor": [psutil.Process().ppid()]})

    model = fit_model("EASE", repeats="allow")
    frames = [rf.spark.recommend(model, events, partitions=12) for _ in range(2)]
    schema = "mapped array<string>, executor long"
    rows = [row for frame in frames for row in frame.mapInArrow(report_mapped_files, schema).collect()]
    copies = {(row.executor, path) for row in rows for path in row.mapped if is_copy_of(model, path, tmp_path)}
    assert len(copies) == len({executor for executor, _ in copies}) == 2
    with create_partitions(spark, range(4), 2) as partitions:
        assert partitions.reduce(lambda _: rf.default_threads(), max) == 1


def test_recommend_recovers_from_executor_failure(spark, events, tmp_path):
    def kill_once(batches):
        for batch in batches:
            yield batch
            try:
                (tmp_path / "killed").touch(exist_ok=False)
            except FileExistsError:
                continue
            next(parent for parent in psutil.Process().parents() if parent.name() == "java").kill()

    model, before = fit_model("ALS"), find_executors(psutil.Process())
    lists = rf.spark.recommend(model, events, partitions=6)
    assert_same_rows(lists.mapInArrow(kill_once, lists.schema), model.recommend_for(DATA))
    assert sum(process.is_running() for process in before) == len(before) - 1


@pytest.mark.parametrize("name", ["ALS", "EASE"])
def test_fit_recovers_from_executor_failure(spark, events, monkeypatch, name):
    reduce, calls = rf.spark.RddPartitions.reduce, []

    def reduce_and_kill(partitions, read, combine):
        calls.append(reduce(partitions, read, combine))
        if len(calls) == {"ALS": 10, "EASE": 4}[name]:
            find_executors(psutil.Process(os.getpid()))[0].kill()
        return calls[-1]

    monkeypatch.setattr(rf.spark.RddPartitions, "reduce", reduce_and_kill)
    assert_similar_recommendations(
        rf.spark.fit(PARTITIONED_MODELS[name].with_settings(), events, partitions=4),
        PARTITIONED_MODELS[name].with_settings().fit(DATA),
    )
    assert len(calls) > {"ALS": 10, "EASE": 4}[name]


def test_documentation_example(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = (Path(__file__).parents[2] / "docs/spark.md").read_text().split("```py\n")[1].split("```")[0]
    rf.datasets.subscribers().interactions.to_frame("pandas").to_parquet("events.parquet")
    exec(code.replace("/data/", f"{tmp_path}/"), {})
    assert pd.read_parquet("lists")["user"].nunique() == pd.read_parquet("events.parquet")["user"].nunique()
