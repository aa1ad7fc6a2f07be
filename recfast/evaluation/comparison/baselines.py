"""The baselines and the default models of a comparison."""

import datetime
from typing import Any

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.data.interactions import Interactions
from recfast.feedback.time_decay import to_numeric_times
from recfast.feedback.training_data import TrainingData
from recfast.models import BuyAgain, Model, Popularity
from recfast.models.registry import MODELS, Problem

TRENDING_HALF_LIFE_FRACTION = 0.05  # of the training period
OUTLIER_MARGIN = 3  # in multiples of the interdecile range of the timestamps
# A default model may take this long to fit: about as long as all the others together, on large data.
MIN_FIT_BUDGET_SECONDS, FIT_BUDGET_SECONDS_PER_PAIR = 10, 1e-5


def compute_training_period(train: Interactions) -> float | datetime.timedelta | None:
    """Return the time span of `train` without outliers, typed like `half_life`; None if it is zero or undefined."""
    if train.times is None or not len(train):
        return None
    times = to_numeric_times(train.times)
    low, high = np.quantile(times, 0.1, method="higher"), np.quantile(times, 0.9, method="lower")
    if (margin := OUTLIER_MARGIN * (high - low)) > 0:
        times = times[(times >= low - margin) & (times <= high + margin)]
    span = float(np.ptp(times))
    return (datetime.timedelta(seconds=span) if train.times.dtype.kind == "M" else span) or None


def create_baselines(train: Interactions, repeats: str) -> dict[str, Model[Any]]:
    """Return the unfitted baselines that apply to `train` and `repeats`, by label."""
    models: dict[str, Model[Any]] = {"popularity": Popularity()}
    if (period := compute_training_period(train)) is not None:
        models["trending"] = Popularity(half_life=period * TRENDING_HALF_LIFE_FRACTION)
    return models | ({"buy again": BuyAgain()} if repeats == "allow" else {})


def create_default_models(
    data: TrainingData, features: ItemFeatures | None, repeats: str
) -> tuple[dict[str, Model[Any]], dict[str, str]]:
    """Return the registered models that apply to `data`, and the reason for each skipped one, both by label."""
    problem = Problem(data, features if features is not None and features.n_features else None, repeats == "allow")
    models, skipped = {}, {}
    budget = max(MIN_FIT_BUDGET_SECONDS, FIT_BUDGET_SECONDS_PER_PAIR * data.matrix.size)
    for entry in (entry for entry in MODELS if entry.is_compared(problem)):
        if (seconds := entry.estimate_seconds(data)) > budget:
            skipped[entry.label] = (
                f"it would take about {seconds:,.0f} s on two cores, over the limit of {budget:,.0f} s; "
                "list it in the models to run it"
            )
        else:
            models[entry.label] = entry.create_model(problem.features, repeats=repeats)
    return models, skipped
