"""Saved models that cover every stored type and field, and the outputs that each must reproduce.

`python tests/file_cases.py` writes the missing files of the current format version. It requires the `spark` group.
"""

import datetime
import json
import os
import sys

import numpy as np

import recfast as rf
from recfast.models.ensemble.defaults import build_default_hybrid
from recfast.persistence.container import FORMAT_VERSION

from support import FIXTURES

WORDS = ["red", "blue", "wool", "tin", "hat", "scarf", "kettle", "café", "large", "the"]
N_USERS, N_ITEMS, N_EVENTS = 16, 14, 110
FEATURE_COLUMNS = {"text": "name", "tags": "tags", "categories": "brand", "numbers": "price", "groups": "family"}


def build_item_rows(ids):
    numbers = [int(item) % 100 for item in ids]
    return {
        "sku": list(ids),
        "name": [" ".join(WORDS[(number * step) % len(WORDS)] for step in (1, 3, 7)) for number in numbers],
        "tags": [f"t{number % 3}/t{number % 4}" for number in numbers],
        "brand": [f"Brand {number % 3}" for number in numbers],
        "price": [None if number == 5 else 1.5 * number for number in numbers],
        "family": [f"f{number % 2}" for number in numbers],
    }


def build_features(ids=range(100, 100 + N_ITEMS + 2), **options):
    return rf.ItemFeatures.from_frame(
        build_item_rows(ids), **FEATURE_COLUMNS, title="name", tag_separator="/", **options
    )


def generate_orders():
    """Return order columns with Online Retail names: integer ids with repeated pairs, quantities and datetimes."""
    rng = np.random.default_rng(3)
    return {
        "CustomerID": rng.integers(N_USERS, size=N_EVENTS) + 17850,
        "StockCode": rng.integers(N_ITEMS, size=N_EVENTS) + 100,
        "Quantity": rng.integers(1, 6, N_EVENTS),
        "InvoiceDate": np.datetime64("2024-01-01", "us") + rng.integers(60 * 24, size=N_EVENTS).astype("m8[h]"),
    }


def fit_local_models():
    orders, features = generate_orders(), build_features()
    events = rf.Interactions.from_frame(orders)
    reviews = rf.Interactions.from_frame(
        {"user": orders["CustomerID"], "item": orders["StockCode"], "stars": orders["Quantity"]}
        | {"ts": orders["InvoiceDate"].astype("M8[ms]").astype(np.int64)}
    )
    unsigned_id_events = rf.Interactions.from_arrays(
        orders["CustomerID"].astype(np.uint64) + 2**63, orders["StockCode"].astype(np.uint64) + 2**63
    )
    return {
        "default-hybrid": build_default_hybrid(features, True)
        .with_settings(half_life="14d", new_item_slots=1)
        .fit(events, items=features),
        "text-content": rf.ContentBased(
            build_features(stop_words=["large"], max_terms=12, longest_phrase=3), dtype=np.float64
        ).fit(events),
        "timedelta-half-life": rf.ALS(3, regularization=1, half_life=datetime.timedelta(days=9)).fit(events),
        "unix-times": rf.ItemKNN(half_life="5d", min_rating=3).fit(reviews),
        "untimed-graph-filter": rf.GraphFilter(amounts="raw").fit(events, items=features),
        "unsigned-ids": rf.EASE(5).fit(unsigned_id_events),
        "early-stopped": rf.BiasedMF(2, 40).fit(*rf.split.at_random(reviews)),
        "infinite-damping": rf.Popularity("rating", damping=np.inf).fit(reviews),
        "updated": rf.BPR(3).fit(events.filter(items=range(100, 110))).update(events.filter(items=range(110, 120))),
    }


def fit_spark_models():
    import pyarrow
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    frame = SparkSession.builder.master("local[1]").getOrCreate().createDataFrame(pyarrow.table(generate_orders()))
    models = {"ALS": rf.ALS(3, 2), "kNN": rf.ItemKNN(), "EASE": rf.EASE(5), "trending": rf.Popularity(half_life="7d")}
    return {f"spark-{name}": rf.spark.fit(model, frame, items=build_features()) for name, model in models.items()}


def collect_outputs(model):
    """Return hyperparameters, ids, lists and scores as JSON values. Adds an item to a `model` with an item table."""

    def serialize_lists(lists):
        return [[key, lists[key], lists.scores(key)] for key in lists]

    catalogue, has_datetimes = model.catalogue[:], model.columns.get("time") != "ts"
    history = rf.Interactions.from_frame(generate_orders(), time=None if has_datetimes else False)
    outputs = {
        "repr": repr(model),
        "columns": model.columns,
        "users": model.users[:],
        "catalogue": catalogue,
        "lists": serialize_lists(model.recommend(k=4)),
        "fallback": serialize_lists(model.recommend(1, k=4)),
        "histories": serialize_lists(model.recommend_for(history.filter(users=history.users[:4]), 4)),
    }
    if model.predicts_ratings:
        outputs["ratings"] = model.predict(model.users[0], catalogue).tolist()
    if hasattr(model, "loss_history"):
        outputs["losses"] = model.loss_history
    if (items := model.items) is not None:
        outputs["capped"] = serialize_lists(model.recommend_for(history, 4, max_per={"family": 1}))
        outputs["titles"], outputs["feature names"] = items.titles_of(catalogue), items.names
        outputs["encoded"] = items.encode(build_item_rows([177, 183])).matrix.toarray().tolist()
        if len(model.users):
            outputs["with a new item"] = serialize_lists(model.add_items(build_item_rows([177])).recommend(k=4))
    return json.loads(json.dumps(outputs))


if __name__ == "__main__":
    directory = FIXTURES / "saved-models" / str(FORMAT_VERSION) / "cases"
    directory.mkdir(parents=True, exist_ok=True)
    for name, model in (fit_local_models() | fit_spark_models()).items():
        if not (path := directory / f"{name}.recfast").exists():
            model.save(path)
            path.with_suffix(".json").write_text(json.dumps(collect_outputs(model)) + "\n")
