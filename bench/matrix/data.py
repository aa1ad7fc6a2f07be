"""Cells for reading, splitting and features. The fastest peer is usually the equivalent pandas code."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import recfast as rf
from bench.jobs.registry import THREADS, Job
from bench.matrix.cases import SIZES, Case, Cell, get_case


def factorize_ids(frame: Any) -> list[Any]:
    """Return each row's index into the sorted ids, and those ids, for the user and item columns of `frame`."""
    return [frame[name].factorize(sort=True) for name in ("user", "item")]


def build_frame_job(data: Case) -> Job:
    """Build a job that loads ids, ratings and timestamps from a frame."""
    frame = data.frame
    return Job(lambda: rf.Interactions.from_frame(frame, threads=THREADS), {"pandas": lambda: factorize_ids(frame)})


def build_read_job(suffix: str, data: Case) -> Job:
    """Build a job that loads ids, ratings and timestamps from a file in the format `suffix`."""
    import pandas as pd

    path, reader = data.get_file(suffix), getattr(pd, f"read_{suffix}")
    return Job(lambda: rf.read_interactions(path, threads=THREADS), {"pandas": lambda: factorize_ids(reader(path))})


def build_time_split_job(data: Case) -> Job:
    """Build a job that holds out the latest 20% of the events."""
    frame, events = data.frame, data.ratings

    def split_with_pandas() -> Any:
        is_test = frame["time"] >= frame["time"].quantile(0.8)
        return frame[~is_test], frame[is_test]

    return Job(lambda: rf.split.by_time(events), {"pandas": split_with_pandas})


def build_random_split_job(data: Case) -> Job:
    """Build a job that holds out a random 20% of the events."""
    from sklearn.model_selection import train_test_split

    frame, events = data.frame, data.ratings
    return Job(lambda: rf.split.at_random(events), {"scikit-learn": lambda: train_test_split(frame, test_size=0.2)})


def build_leave_last_out_job(data: Case) -> Job:
    """Build a job that holds out each user's latest event."""
    frame, events = data.frame, data.ratings

    def split_with_pandas() -> Any:
        last = frame.groupby("user")["time"].idxmax()
        return frame.drop(last), frame.loc[last]

    return Job(lambda: rf.split.leave_last_out(events), {"pandas": split_with_pandas})


def build_text_features_job(n_items: int) -> Job:
    """Build a job for TF-IDF of unigrams and bigrams, with 12 words per item."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    words = np.random.default_rng(0).zipf(1.3, (n_items, 12)) % 50_000
    table = {"id": range(n_items), "text": [" ".join(f"w{word}" for word in row) for row in words.tolist()]}
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), stop_words="english", min_df=2 if n_items >= 1000 else 1)
    return Job(
        lambda: rf.ItemFeatures.from_frame(table, text="text"),
        {"scikit-learn": lambda: vectorizer.fit_transform(table["text"])},
    )


def iter_cells(scale: float) -> Iterator[Cell]:
    """Yield each operation at each size, with integer and string ids."""
    loading = {"from_frame": build_frame_job} | {
        f"read {suffix}": functools.partial(build_read_job, suffix) for suffix in ("csv", "parquet")
    }
    splits = {
        "split.by_time": build_time_split_job,
        "split.at_random": build_random_split_job,
        "split.leave_last_out": build_leave_last_out_job,
    }
    for size in SIZES:
        for string_ids in (False, True):
            key = size, string_ids, scale
            for operation, build_job in (loading if string_ids else loading | splits).items():
                yield Cell(
                    operation, "data", str(Case(*key)), lambda build_job=build_job, key=key: build_job(get_case(*key))
                )
    for n_items in (100, max(200, round(100_000 * scale))):
        yield Cell("text features", "data", f"{n_items:,} items", functools.partial(build_text_features_job, n_items))
