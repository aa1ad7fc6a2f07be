"""Load the real data sets, which are not in the repository, and split them for testing and validation."""

import functools
import os
from pathlib import Path

import numpy as np
from scipy import sparse

import recfast as rf

DATA_DIRECTORY = Path(os.environ.get("RECFAST_DATA", Path(__file__).parents[2] / "shared" / "data"))
RANKING_DATASETS = ("ml-100k", "ml-latest-small", "ml-1m", "online-retail", "citeulike-a", "gowalla", "yelp2018")
SEQUENCE_DATASETS = ("lastfm", "beauty", "toys", "ta-feng", "diginetica-train")
Split = tuple[rf.Interactions, rf.Interactions]


def load_movielens(name: str) -> rf.Interactions:
    """Load the ratings of the MovieLens data set `name`."""
    return rf.datasets.movielens(name, DATA_DIRECTORY / f"ml-{name}").interactions


@functools.cache
def load_test_split(name: str) -> Split:
    """Return the published split of `name` if it has one, a temporal split of Online Retail, or a random split."""
    if name in ("gowalla", "yelp2018"):
        train, test = (
            sparse.load_npz(next((DATA_DIRECTORY / name).glob(f"*_{part}.npz"))) for part in ("train", "test")
        )
        return rf.Interactions.from_sparse(train), rf.Interactions.from_sparse(test)
    if name == "online-retail":
        return rf.split.by_time(rf.read_interactions(DATA_DIRECTORY / name / "*.csv"))
    if name in SEQUENCE_DATASETS:  # without their order
        return rf.split.at_random(rf.read_interactions(DATA_DIRECTORY / "sequences" / f"{name}.csv.gz", time=False))
    if name == "citeulike-a":
        histories = [line.split()[1:] for line in (DATA_DIRECTORY / name / "users.dat").read_text().splitlines()]
        users = np.repeat(np.arange(len(histories)), [len(history) for history in histories])
        return rf.split.at_random(rf.Interactions.from_arrays(users, np.concatenate(histories).astype(int)))
    return rf.split.at_random(load_movielens(name.removeprefix("ml-")))


@functools.cache
def load_validation_split(name: str) -> Split:
    """Split the training set of `name` into training and validation sets."""
    train, _ = load_test_split(name)
    if name == "gowalla":
        return hold_out_ranges(train, 0.15)
    return rf.split.by_time(train) if name == "online-retail" else rf.split.at_random(train, 0.1, seed=1)


def hold_out_ranges(data: rf.Interactions, fraction: float) -> Split:
    """Hold out a contiguous range of each user's items in id order, of relative size `fraction`.

    Gowalla's test set is each user's latest check-ins, and its timestamps are not published. Its ids are in order
    of visit, so a contiguous range approximates a temporal split, which a random sample does not.
    """
    sizes = np.bincount(data.user_index)
    offsets = np.arange(len(data)) - (sizes.cumsum() - sizes)[data.user_index]
    starts = np.random.default_rng(1).integers(np.maximum(sizes, 1))
    held_out = (offsets - starts[data.user_index]) % sizes[data.user_index] < fraction * sizes[data.user_index]
    return data.select(~held_out), data.select(held_out)


def parse_model(expression: str) -> rf.Model:
    """Evaluate a Python `expression`, such as `EASE(80)`, that constructs a model."""
    return eval(expression, {name: getattr(rf, name) for name in rf.__all__})


def load_features(name: str) -> rf.ItemFeatures | None:
    """Load the titles and genres, descriptions or tags of the data set `name`, or return None if it has none."""
    if name == "online-retail":
        return rf.read_item_features(DATA_DIRECTORY / name / "*.csv", repeated="commonest")
    if name == "citeulike-a":
        tags = [line.split()[1:] for line in (DATA_DIRECTORY / name / "item-tag.dat").read_text().splitlines()]
        return rf.ItemFeatures.from_frame({"item": range(len(tags)), "tags": tags}, tags="tags")
    return rf.datasets.movielens(name[3:], DATA_DIRECTORY / name).features if name.startswith("ml-") else None
