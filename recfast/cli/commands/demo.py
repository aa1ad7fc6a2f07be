"""`recfast demo`: fit several models, and print sample recommendations and metrics."""

import argparse
import time
from typing import Any

import recfast as rf
from recfast.data.ids import Id
from recfast.datasets import Dataset
from recfast.evaluation.reporting.tables import Table

SAMPLE_USER_COUNT, SAMPLE_ITEM_COUNT = 2, 5


def register_commands(commands: Any) -> None:
    """Add the command to the parser."""
    parser = commands.add_parser("demo", help="fit and compare the models on built-in data or on MovieLens")
    parser.add_argument("--movielens", metavar="DIR", help="an unzipped ml-100k, ml-1m or ml-latest-small directory")
    parser.set_defaults(run=run_demo)


def run_demo(options: argparse.Namespace) -> None:
    """Run the demo and print its results."""
    threads = rf.default_threads() if options.threads is None else options.threads
    dataset = rf.datasets.movielens(None, options.movielens) if options.movielens else rf.datasets.subscribers()
    data, features = dataset.interactions, dataset.features
    models: dict[str, rf.Model[Any]] = {"popularity": rf.Popularity(threads=threads)}
    if data.ratings is None:
        name, k, held_out = "Simulated utility subscribers", 5, "each subscriber's last event"
        train, test = rf.split.leave_last_out(data)
        models["content"] = rf.ContentBased(features, threads=threads)
    else:
        name, k, held_out = "MovieLens, by GroupLens", 10, "a random 20% of the ratings"
        train, test = rf.split.at_random(data)
        models |= {
            "content": rf.ContentBased(features, "rating", threads=threads),
            "item mean": rf.Popularity("rating", damping=10, threads=threads),
            "biases only": rf.BiasedMF(factors=0, threads=threads),
            "biased MF": rf.BiasedMF(threads=threads),
        }
    models["graph filter"] = rf.GraphFilter(threads=threads)
    models["hybrid"] = rf.Hybrid(
        [rf.Popularity() if data.ratings is None else rf.GraphFilter(), models["content"]], [2, 1], threads=threads
    )
    print(f"recfast {rf.__version__}, SIMD level: {rf.simd_level()}, threads: {threads}")
    print(f"{name}: {len(data):,} events, {data.n_users:,} users, {data.n_items:,} items. Held out: {held_out}.")

    metric_keys = {f"hit rate@{k}": f"hit_rate@{k}", f"nDCG@{k}": f"ndcg@{k}", "item coverage": f"coverage@{k}"}
    metric_keys |= {"intra-list similarity": f"intra_list_similarity@{k}", "novelty": f"novelty@{k}"}
    metric_keys |= {} if data.ratings is None else {"RMSE": "rmse"}
    rows = []
    for label, model in models.items():
        start = time.perf_counter()
        model.fit(train)
        milliseconds = round(1000 * (time.perf_counter() - start))
        report = rf.evaluate(model, test, k, features=features)
        counts = report.n_users, report.n_fallback, report.n_left_out
        rows.append([label, *map(report.get, metric_keys.values()), *counts, milliseconds])

    for user in report.users[:SAMPLE_USER_COUNT]:
        _print_recommendations(dataset, train, models, user)
    print()
    header = ["model", *metric_keys, "evaluated", "fallback", "excluded", "fit ms"]
    print(Table.from_columns(dict(zip(header, zip(*rows, strict=True), strict=True))))


def _print_recommendations(
    dataset: Dataset, train: rf.Interactions, models: dict[str, rf.Model[Any]], user: Id
) -> None:
    features = dataset.features
    titles = dict(zip(features.ids, features.titles or features.ids, strict=True))
    user_events = train.filter(users=[user], min_rating=None if train.ratings is None else 4)
    lists = {"history": user_events.catalogue[user_events.item_index[:SAMPLE_ITEM_COUNT]]}
    lists |= {label: model.recommend(user, SAMPLE_ITEM_COUNT)[user] for label, model in models.items()}
    print(f"\nUser {user}")
    for label, items in lists.items():
        print(f"  {label:12} {'; '.join(str(titles[item]) for item in items)}")
