"""`recommend` is lazy, and a model's copies exist only while a frame references them."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from spark_support import IGNORE_PYSPARK_WARNINGS, assert_same_rows, wait_until

import recfast as rf
from recfast.spark import broadcast

pytestmark = IGNORE_PYSPARK_WARNINGS

LOCAL_DRIVER = """
import sys
import recfast as rf
from pyspark.sql import SparkSession

config = {"spark.ui.enabled": False, "spark.driver.host": "127.0.0.1", "spark.io.encryption.enabled": sys.argv[1]}
spark = SparkSession.builder.master("local[1]").config(map=config).getOrCreate()
model = rf.Popularity().fit(rf.Interactions.from_arrays([1, 2], ["a", "local-marker"]))
lists = rf.spark.recommend(model, spark.range(1, 2).toDF("user"))
print(lists.first().item, flush=True)
sys.stdin.read()
"""


def fit_model(marker):
    return rf.ItemKNN().fit(rf.Interactions.from_arrays([1, 1, 2, 2], ["a", "b", "b", marker]))


def find_copies(directory, marker):
    """Return the broadcast and model files that contain `marker`."""
    copies = []
    for parent, _, names in os.walk(directory):
        for path in (Path(parent, name) for name in names if not name.startswith(("shuffle", "temp_shuffle"))):
            try:
                copies += [path] if marker.encode() in path.read_bytes() else []
            except FileNotFoundError:
                continue
    return copies


@pytest.fixture
def users(spark):
    return spark.range(1, 3).toDF("user")


def test_recommend_starts_no_job(spark, tmp_path):
    events = spark.range(20).selectExpr("id % 3 AS user", "id AS item", "1.0 AS rating")
    events.repartition(3).write.parquet(path := str(tmp_path / "events"))
    model, files = rf.Popularity().fit(rf.Interactions.from_frame(events.toArrow())), spark.read.parquet(path)
    cached = files.where("item > 1").cache()
    frames = [events.distinct(), files.orderBy("item"), files.join(events.select("user"), "user"), cached]
    context = spark.sparkContext
    context.setJobGroup("lazy", "recommend")
    try:
        lists = [rf.spark.recommend(model, frame) for frame in [*frames, events.select("user").distinct()]]
        context._jsc.sc().listenerBus().waitUntilEmpty()
        assert not context.statusTracker().getJobIdsForGroup("lazy")
        assert lists[0].count()
        context._jsc.sc().listenerBus().waitUntilEmpty()
        assert context.statusTracker().getJobIdsForGroup("lazy")
    finally:
        context._jsc.clearJobGroup()
        cached.unpersist()


def test_unreferenced_models_are_deleted_and_referenced_ones_remain(spark, users, scratch_directory):
    models = {marker: fit_model(marker) for marker in ("derived-marker", "view-marker", "unused-marker")}
    derived = rf.spark.recommend(models["derived-marker"], users).filter("rank > 0")
    rf.spark.recommend(models["view-marker"], users).createOrReplaceTempView("lists")
    unused = rf.spark.recommend(models["unused-marker"], users)
    assert unused.count()
    assert find_copies(scratch_directory, "unused-marker")
    del unused

    def is_deleted_by_next_call():
        rf.spark.recommend(fit_model(os.urandom(8).hex()), users)
        return not find_copies(scratch_directory, "unused-marker")

    wait_until(is_deleted_by_next_call)
    assert_same_rows(derived, models["derived-marker"].recommend())
    assert_same_rows(spark.table("lists"), models["view-marker"].recommend())
    assert_same_rows(rf.spark.recommend(models["unused-marker"], users), models["unused-marker"].recommend())
    del derived
    spark.catalog.dropTempView("lists")

    def are_all_deleted():
        gc.collect()
        spark._jvm.System.gc()
        return not any(find_copies(scratch_directory, marker) for marker in models)

    wait_until(are_all_deleted)


def test_fit_deletes_unreferenced_models(spark, users, scratch_directory):
    lists = rf.spark.recommend(fit_model("previous-marker"), users)
    assert lists.count()
    cycle = [lists]
    cycle.append(cycle)
    gc.collect()  # promotes the cycle, so that only a full collection frees it
    del lists, cycle

    def is_deleted_by_fit():
        rf.spark.fit(rf.Popularity(), users.selectExpr("user", "user AS item"))
        return not find_copies(scratch_directory, "previous-marker")

    wait_until(is_deleted_by_fit, timeout=60)


def test_broadcasts_are_not_stored_in_driver_heap(spark):
    memory_manager = broadcast._get_block_manager(spark.sparkContext).memoryManager()
    initial_bytes = memory_manager.storageMemoryUsed()
    value = broadcast.BroadcastValue(spark.sparkContext, os.urandom(20 << 20))
    assert memory_manager.storageMemoryUsed() - initial_bytes < 1 << 20
    value.destroy()


def test_model_and_constraints_larger_than_one_broadcast(spark, users):
    items = [f"{index:0200}" for index in range(broadcast.BROADCAST_BYTES // 150)]
    model = rf.Popularity().fit(rf.Interactions.from_arrays([1, 2], items[:2], catalogue=items))
    assert len(broadcast.BroadcastModel(spark.sparkContext, model)._broadcasts) > 1
    block = items[2:10_000]
    assert_same_rows(rf.spark.recommend(model, users, block=block), model.recommend(block=block))


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_model_files_are_deleted_after_driver_is_killed(tmp_path, is_encrypted):
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    environment |= {"SPARK_LOCAL_DIRS": str(tmp_path), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", LOCAL_DRIVER, str(is_encrypted).lower()]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as driver:
        assert driver.stdout.readline() == "local-marker\n"
        assert bool(find_copies(tmp_path, "local-marker")) != is_encrypted
        (jvm,) = psutil.Process(driver.pid).children()
        driver.kill()

    def has_jvm_exited():
        return not jvm.is_running() or jvm.status() == psutil.STATUS_ZOMBIE

    wait_until(has_jvm_exited)
    assert not find_copies(tmp_path, "local-marker")
