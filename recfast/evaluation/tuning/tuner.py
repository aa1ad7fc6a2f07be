"""Hyperparameter optimization on validation events, with Optuna."""

import contextlib
import copy
import math
import numbers
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from recfast.data.features.item_features import ItemFeatures
from recfast.data.interactions import Interactions, check_interactions
from recfast.data.pairs import has_ratings
from recfast.errors import DivergenceError, InputError, InputTypeError, LimitError, import_optional
from recfast.evaluation.comparison.baselines import compute_training_period
from recfast.evaluation.evaluator import evaluate
from recfast.evaluation.report import METRIC_LABELS
from recfast.models import Hybrid, Model
from recfast.models.registry import Range, SearchSpace, find_entry
from recfast.models.requests import is_fitted
from recfast.runtime.progress import open_progress_bar
from recfast.runtime.validation import check_integer, check_number

ERROR_METRICS = ("rmse", "mae")
HALF_LIFE_RANGE = Range(0.005, 2.0)  # as fractions of the training period
MIN_LOG_SCALE_RATIO = 1.001  # below this high / low, a log scale is almost linear and only loses precision


class Trial(NamedTuple):
    """The changed hyperparameters and their validation score, which is NaN after divergence or a memory limit."""

    settings: dict[str, Any]
    score: float


@dataclass(frozen=True, repr=False)
class Tuning[Tuned: Model[Any]]:
    """The result of `tune`. `score` is optimistically biased by selection, so evaluate `model` on a test set."""

    model: Tuned
    """The model with the best hyperparameters, fitted on `train`."""
    settings: dict[str, Any]
    """The hyperparameters that differ from those of the initial model."""
    metric: str
    score: float
    trials: list[Trial]
    """The trials in execution order. The first is the initial model."""

    def __repr__(self) -> str:
        scores = f"{self.trials[0].score:.4f} to {self.score:.4f}"
        return f"Tuning({self.model!r}: {self.metric} from {scores} in {len(self.trials)} trials)"


def tune[Tuned: Model[Any]](
    model: Tuned,
    train: Interactions,
    valid: Interactions,
    *,
    metric: str | None = None,
    trials: int = 30,
    seconds: float | None = None,
    space: SearchSpace | None = None,
    min_rating: float | None = None,
    items: ItemFeatures | None = None,
    seed: int = 0,
) -> Tuning[Tuned]:
    """Search for the hyperparameters with the best score on `valid`. `model` is the first trial, and is not modified.

    Args:
        model: The initial model. A hybrid's members are fitted once, and only their weights are searched.
        train: The training events of each trial.
        valid: The validation events. Never pass the test set.
        metric: The objective, such as "recall@20" or "mae". Defaults to "ndcg@10", or "rmse" for a rating model.
        trials: The maximum number of trials.
        seconds: The time limit, after which no trial starts.
        space: Replaces the default search space. Maps each hyperparameter to a (low, high) range or a list of choices.
        min_rating: The minimum relevant validation rating, with the same default as in `evaluate`.
        items: As in `fit`. Defaults to `model.items` if `model` is fitted.
        seed: The seed of the sampler. Without `seconds`, equal seeds give equal trials.
    """
    if not isinstance(model, Model):
        raise InputTypeError(f"model must be a recfast model, not {model!r:.60}")
    trials, deadline = check_integer("trials", trials, 1), math.inf
    if seconds is not None:
        deadline = time.monotonic() + check_number("seconds", seconds, above=0)
    if check_interactions("valid", valid) is check_interactions("train", train):
        raise InputError("valid is the same object as train: split the data, for example with recfast.split.by_time")
    items = model.items if items is None and is_fitted(model) else items
    metric = metric or ("rmse" if model.capabilities.optimizes_ratings else "ndcg@10")
    k, sign = _parse_cutoff(metric), -1 if metric in ERROR_METRICS else 1
    sample_hyperparameters = _build_sampler(model, train, space)

    def compute_score(fitted: Tuned) -> float:
        return evaluate(fitted, valid, k, min_rating)[metric]

    with _create_study(check_integer("seed", seed)) as study, open_progress_bar(trials) as advance:
        initial_model = best_model = copy.copy(model).fit(train, items=items)
        history = [Trial({}, compute_score(initial_model))]
        best_trial = history[0]
        if math.isnan(best_trial.score):
            raise InputError("no validation user has a relevant item, so the tuning metric is undefined")
        while len(history) < trials and time.monotonic() < deadline:
            advance()
            optuna_trial = study.ask()
            hyperparameters = sample_hyperparameters(optuna_trial)
            result = next((trial for trial in history if trial.settings == hyperparameters), None)
            if result is None:
                result = Trial(hyperparameters, math.nan)
                with contextlib.suppress(DivergenceError, LimitError):
                    fitted = _fit_trial_model(initial_model, hyperparameters, train, items)
                    result = Trial(hyperparameters, compute_score(fitted))
                    if sign * result.score > sign * best_trial.score:
                        best_model, best_trial = fitted, result
                    del fitted
            study.tell(optuna_trial, -math.inf if math.isnan(result.score) else sign * result.score)
            history.append(result)
    return Tuning(best_model, best_trial.settings, metric, best_trial.score, history)


def _fit_trial_model(
    initial_model: Any, hyperparameters: dict[str, Any], train: Interactions, items: ItemFeatures | None
) -> Any:
    if hyperparameters.keys() == {"weights"}:
        return initial_model.with_weights(hyperparameters["weights"])
    return initial_model.with_settings(**hyperparameters).fit(train, items=items)


def _parse_cutoff(metric: str) -> int:
    name, _, k = str(metric).partition("@")
    if metric not in ERROR_METRICS and not (name in METRIC_LABELS and k.isdecimal()):
        raise InputError(
            f"metric must be 'rmse', 'mae', or one of {', '.join(METRIC_LABELS)} as in 'ndcg@10', not {metric!r}"
        )
    return int(k or 1)


def _build_sampler(
    model: Model[Any], train: Interactions, custom_space: SearchSpace | None
) -> Callable[[Any], dict[str, Any]]:
    """Return a function that samples hyperparameters for an Optuna trial, from `custom_space` or the default space."""
    if not isinstance(custom_space, Mapping | None):
        raise InputTypeError(f"space must map hyperparameters to ranges or lists of choices, not {custom_space!r:.60}")
    if custom_space is None and isinstance(model, Hybrid):
        weight_range = Range(0.01, 1.0)
        return lambda trial: {
            "weights": [_sample_value(trial, f"weight {index}", weight_range) for index in range(len(model.members))]
        }
    entry = find_entry(model)
    space = custom_space if custom_space is not None else (entry and entry.space) or {}
    if callable(space):
        space = space(model, has_ratings(train))
    if unknown := space.keys() - model.settings.keys():
        raise InputError(f"space names {min(unknown)!r}, which is not a hyperparameter of {type(model).__name__}")
    space = {name: _check_candidates(name, values) for name, values in space.items()}
    tunes_half_life = custom_space is None and (
        model.half_life is not None or (entry is not None and entry.tunes_half_life)
    )
    period = compute_training_period(train) if tunes_half_life else None
    if not space and period is None:
        raise InputError(f"{model!r} has no tunable hyperparameters for this data")

    def sample_hyperparameters(trial: Any) -> dict[str, Any]:
        hyperparameters = {name: _sample_value(trial, name, values) for name, values in space.items()}
        if period is not None:
            hyperparameters["half_life"] = period * _sample_value(trial, "half_life", HALF_LIFE_RANGE)
        return hyperparameters

    return sample_hyperparameters


def _check_candidates(name: str, values: Any) -> Range | list[Any]:
    """Validate `values` as a list of choices or a range, and convert its NumPy values to Python types."""
    if isinstance(values, list) and values:
        return [value.tolist() if hasattr(value, "tolist") else value for value in values]
    if not (isinstance(values, tuple) and len(values) == 2):
        raise InputError(f"space[{name!r}] must be a (low, high) tuple or a list of choices, not {values!r}")
    low = check_number(f"the lower bound of space[{name!r}]", values[0])
    high = check_number(f"the upper bound of space[{name!r}]", values[1])
    if all(isinstance(bound, numbers.Integral) for bound in values):
        low, high = map(int, values)
    if high < low:
        raise InputError(f"the upper bound of space[{name!r}] must be at least {low}, not {high}")
    return Range(low, high)


def _sample_value(trial: Any, name: str, values: Any) -> Any:
    if isinstance(values, list):
        return values[trial.suggest_categorical(name, range(len(values)))]
    low, high = values
    if low == high:
        return low
    is_log = low > 0 and high / low > MIN_LOG_SCALE_RATIO
    if isinstance(low, int):
        return trial.suggest_int(name, low, high, log=True) if is_log else low + trial.suggest_int(name, 0, high - low)
    if is_log:
        value = trial.suggest_float(name, low, high, log=True)
    else:  # a fraction of the range keeps the sampler's arithmetic independent of its offset and scale
        fraction = trial.suggest_float(name, 0, 1)
        value = (1 - fraction) * low + fraction * high
    return _round_within_range(min(max(value, low), high), low, high)


def _round_within_range(value: float, low: float, high: float) -> float:
    """Round to 3 significant digits, or enough for 1,000 values in a narrow range, if the result is within bounds."""
    magnitude_ratio = max(abs(low), abs(high)) / (high - low)
    digit_count = 3 if magnitude_ratio <= 2 else 4 + math.ceil(math.log10(magnitude_ratio))
    rounded = float(f"{value:.{digit_count}g}")
    return rounded if low <= rounded <= high else value


@contextlib.contextmanager
def _create_study(seed: int) -> Iterator[Any]:
    """Yield a study seeded with `seed`, and suppress Optuna's per-trial logging within the block."""
    optuna = import_optional("optuna", "optuna", "tuning")
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
    finally:
        optuna.logging.set_verbosity(verbosity)
