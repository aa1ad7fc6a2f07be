"""Check that fitting and recommending on 10M events complete on `local[2]` with Spark's default 1 GB heap."""

import argparse
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import recfast as rf
from recfast.runtime.temporary import temporary_directory

K = 10
EVENTS_PER_USER = 140
MODELS = {"Popularity": rf.Popularity(), "ALS": rf.ALS(64, 2), "ItemKNN": rf.ItemKNN(), "EASE": rf.EASE()}
CASES = ("integers", "strings")


def create_session() -> Any:
    """Start Spark on loopback, with default memory settings."""
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    from pyspark.sql import SparkSession

    config = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False, "spark.driver.host": "127.0.0.1"}
    return SparkSession.builder.master("local[2]").config(map=config).getOrCreate()


def write_events(directory: Path, case: str, event_count: int, item_count: int) -> int:
    """Write random events as Parquet files of one row group, which Spark cannot split. Return the user count.

    The case "integers" is one file of integer ids. "strings" is two files of 36-character ids, ratings and dates.
    """
    rng = np.random.default_rng(0)
    users, items = (
        rng.integers(event_count // EVENTS_PER_USER, size=event_count),
        rng.integers(item_count, size=event_count),
    )
    columns, file_count = {"user": users, "item": items}, 1
    if case == "strings":
        ids = pa.array([rng.bytes(18).hex() for _ in range(max(users.max(), items.max()) + 1)])
        columns, file_count = {name: ids.take(indices) for name, indices in columns.items()}, 2
        columns["rating"] = rng.integers(1, 6, event_count).astype(np.float64)
        columns["date"] = np.datetime64("2024-01-01") + rng.integers(365, size=event_count).astype("timedelta64[D]")
    table, row_count = pa.table(columns), -(-event_count // file_count)
    for index in range(file_count):
        pq.write_table(table.slice(index * row_count, row_count), directory / f"{index}.parquet", row_count)
    return len(np.unique(users))


def check_model(model: rf.Model[Any], events: Any, user_count: int, partitions: int | None) -> None:
    """Fit, recommend for every user, and raise unless each has `K` rows."""
    fitted = rf.spark.fit(model.with_settings(), events, partitions=partitions)
    row_count = rf.spark.recommend(fitted, events, K, partitions=partitions).count()
    if row_count != K * user_count:
        raise AssertionError(f"expected {K * user_count:,} rows, got {row_count:,}")


def main() -> int:
    """Print PASS or FAIL for each case and model. The exit status is 1 after the first failure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--partitions", type=int)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    with create_session() as spark:
        for case in arguments.cases:
            with temporary_directory() as directory:
                user_count = write_events(directory, case, arguments.events, arguments.items)
                for name in arguments.models:
                    try:
                        check_model(MODELS[name], spark.read.parquet(str(directory)), user_count, arguments.partitions)
                    except Exception:
                        traceback.print_exc()
                        print(f"FAIL {case} {name}", flush=True)
                        return 1
                    print(f"PASS {case} {name}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
