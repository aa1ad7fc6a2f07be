"""Compare recfast with MLlib's ALS, on one cluster of two single-core executors."""

import argparse
import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import recfast as rf
from bench import synthetic
from bench.jobs.registry import get_event_shape

FACTORS, EPOCHS, ALPHA = 64, 10, 5.0
# MLlib multiplies its penalty by each row's number of events, so equal values differ in effect. Each is tuned.
PENALTIES = {"recfast": (30.0, 100.0, 300.0), "MLlib": (0.1, 0.3, 1.0)}


def create_session() -> Any:
    """Start a local Spark cluster on the loopback interface."""
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    from pyspark.sql import SparkSession

    config = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False, "spark.driver.host": "127.0.0.1"}
    config |= {"spark.executor.memory": "5g", "spark.driver.memory": "2g", "spark.sql.shuffle.partitions": 2}
    return SparkSession.builder.master("local-cluster[2,1,5120]").config(map=config).getOrCreate()


def time_call(call: Callable[[], Any], rounds: int = 1) -> tuple[float, Any]:
    """Return the median seconds of `call` over `rounds`, and its last result."""
    seconds = []
    for _ in range(rounds):
        start, result = time.perf_counter(), call()
        seconds.append(time.perf_counter() - start)
    return round(statistics.median(seconds), 2), result


def materialize(frame: Any) -> None:
    """Compute every row of `frame`, and discard the output."""
    frame.write.format("noop").mode("overwrite").save()


def main() -> None:
    """Time both libraries from one cached frame. Each one's penalty is tuned on validation data."""
    from pyspark.ml.recommendation import ALS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    arguments, spark = parser.parse_args(), create_session()
    users, items, _ = synthetic.generate_events(*get_event_shape(arguments.scale)).values()
    train, held_out = rf.split.at_random(rf.Interactions.from_arrays(users, items), 0.02)
    valid, test = rf.split.at_random(held_out, 0.5)
    train.to_frame("pandas").to_parquet(
        path := synthetic.CACHE_DIRECTORY / "spark-events.parquet", row_group_size=500_000
    )
    events = spark.read.parquet(str(path)).repartition(2).cache()
    weighted_events = events.selectExpr("*", "1.0 AS amount")
    materialize(events)

    def fit_mllib(penalty: float, epochs: int = EPOCHS) -> Any:
        als = ALS(rank=FACTORS, maxIter=epochs, regParam=penalty, implicitPrefs=True, alpha=ALPHA, seed=0)
        return als.setParams(ratingCol="amount", numUserBlocks=2, numItemBlocks=2).fit(weighted_events)

    def evaluate_mllib(model: Any, held_out: rf.Interactions) -> float:
        factor_frames = (frame.toPandas().sort_values("id") for frame in (model.userFactors, model.itemFactors))
        user_factors, item_factors = (pd.Series(frame["features"].tolist(), frame["id"]) for frame in factor_frames)
        rows, columns = train.users.find("users", user_factors.index), train.catalogue.find("items", item_factors.index)
        top = rf.top_k(user_factors.tolist(), item_factors.tolist(), 10, "dot", train.to_sparse()[rows][:, columns])
        return compute_ndcg(
            dict(zip(user_factors.index, item_factors.index.to_numpy()[top.indices].tolist(), strict=True)), held_out
        )

    def compute_ndcg(recommendations: Any, held_out: rf.Interactions) -> float:
        return round(rf.evaluate(recommendations, held_out, 10, train=train)["ndcg@10"], 4)

    def fit_recfast(penalty: float, epochs: int = EPOCHS) -> rf.ALS:
        return rf.spark.fit(rf.ALS(FACTORS, epochs, alpha=ALPHA, regularization=penalty), events)

    def evaluate_recfast(model: rf.ALS, held_out: rf.Interactions) -> float:
        return compute_ndcg(dict(model.recommend_for(train)), held_out)

    results: dict[str, dict[str, float]] = {"fit ALS": {}}
    models, accuracy, validation_ndcg = {}, {}, {}
    for library, fit, evaluate in (("recfast", fit_recfast, evaluate_recfast), ("MLlib", fit_mllib, evaluate_mllib)):
        fit(1.0, 1)  # warms up
        fits = {penalty: time_call(functools.partial(fit, penalty)) for penalty in PENALTIES[library]}
        validation_ndcg[library] = {penalty: evaluate(model, valid) for penalty, (_, model) in fits.items()}
        results["fit ALS"][library] = min(seconds for seconds, _ in fits.values())
        models[library] = fits[max(validation_ndcg[library], key=validation_ndcg[library].__getitem__)][1]
        accuracy[library] = evaluate(models[library], test)
        print(library, results, validation_ndcg[library], accuracy, flush=True)

    recfast_model, mllib_model = models.values()
    local_model, all_users = recfast_model.with_settings().fit(train), events.select("user").distinct().cache()
    materialize(all_users)
    mllib_seconds = time_call(lambda: materialize(mllib_model.recommendForAllUsers(10)), 3)[0]
    for name, model, frame in (("from users", local_model, all_users), ("from events", recfast_model, events)):
        seconds, _ = time_call(lambda model=model, frame=frame: materialize(rf.spark.recommend(model, frame, 10)), 3)
        results[f"top 10 for everyone, {name}"] = {"recfast": seconds, "MLlib": mllib_seconds}
    for model in (rf.Popularity(), rf.ItemKNN(), rf.EASE()):
        results[f"fit {type(model).__name__}"] = {
            "recfast": time_call(lambda model=model: rf.spark.fit(model, events))[0]
        }
    report = {"spark": spark.version, "seconds": results, "ndcg@10": accuracy, "validation by penalty": validation_ndcg}
    arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    print(arguments.json.read_text())
    spark.stop()


if __name__ == "__main__":
    main()
