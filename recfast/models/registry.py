"""One entry per model: its names, its stored form, its search space, and when `compare` includes it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.errors import Argument, InputError
from recfast.feedback.training_data import TrainingData
from recfast.models.base import Model
from recfast.models.baselines.buy_again import BuyAgain, BuyAgainState
from recfast.models.baselines.popularity import Popularity, PopularityState
from recfast.models.content.content_based import ContentBased, ProfileState
from recfast.models.ensemble.defaults import build_default_hybrid
from recfast.models.ensemble.hybrid import Hybrid
from recfast.models.ensemble.hybrid_state import HybridState
from recfast.models.factorization.als import ALS, ALSState
from recfast.models.factorization.biased_mf import BiasedMF
from recfast.models.factorization.biased_mf_state import BiasedMFState
from recfast.models.factorization.bpr import BPR, BPRState
from recfast.models.linear.ease import EASE, EASEState
from recfast.models.linear.graph_filter import GraphFilter, GraphFilterState
from recfast.models.neighborhood.item_knn import ItemKNN, ItemKNNState
from recfast.models.neighborhood.user_knn import UserKNN, UserKNNState
from recfast.persistence.schema import StoredType, register_types
from recfast.runtime.validation import Array
from recfast.serving.similarities import SIMILARITIES

SHARED_KEYS = "min_rating half_life repeats"
STATE_KEYS = "feedback"
INCREMENTAL_KEYS = f"{STATE_KEYS} n_changes item_changes item_gains"

# Measured on two cores with AVX2. They are constants, so that `compare` runs the same models on every machine.
INVERSION_FLOPS_PER_SECOND = 1.8e11
COOCCURRENCES_PER_SECOND = 3e9


class Range(NamedTuple):
    """The interval from `low` to `high`; of integers if both are integers, and on a log scale if `low` is positive."""

    low: float
    high: float


type SearchSpace = dict[str, Range | tuple[float, float] | list[Any]]
"""For each hyperparameter, a range or a list of choices."""


class Problem(NamedTuple):
    """The inputs from which `compare` selects its default models."""

    data: TrainingData
    features: ItemFeatures | None
    """None unless there is at least one feature."""
    allows_repeats: bool


class ModelEntry(NamedTuple):
    """The metadata of one model class, for the command line, saved files, `tune` and `compare`."""

    name: str
    """The value of `--model`."""
    label: str
    """The name that `compare` prints."""
    cls: type[Model[Any]]
    tag: str
    keys: str
    """The stored hyperparameters, other than `SHARED_KEYS`."""
    state: StoredType
    space: SearchSpace | Callable[[Any, bool], SearchSpace] | None = None
    """The default search space; or a function of the model and of whether the data has ratings."""
    tunes_half_life: bool = False
    """Whether `tune` searches a half-life even if the model has none."""
    is_compared: Callable[[Problem], bool] = lambda problem: True
    """Whether the model applies to a problem, and so is in the default comparison."""
    estimate_seconds: Callable[[TrainingData], float] = lambda data: 0
    """The part of the fit time that can grow faster than the data. `compare` skips a model if it is too long."""
    create: Callable[..., Model[Any]] | None = None
    """`create(features, **hyperparameters)`, if `cls` needs more than hyperparameters."""

    def create_model(self, features: ItemFeatures | None, **hyperparameters: Any) -> Model[Any]:
        """Return an unfitted model with `hyperparameters`, which uses `features` if it needs them."""
        return self.cls(**hyperparameters) if self.create is None else self.create(features, **hyperparameters)


def _create_content_model(features: ItemFeatures | None, **hyperparameters: Any) -> ContentBased:
    if features is None:
        raise InputError(t"the content model needs item features: pass {Argument('items')}")
    return ContentBased(features, **hyperparameters)


def _create_hybrid(features: ItemFeatures | None, **hyperparameters: Any) -> Hybrid:
    return build_default_hybrid(features, hyperparameters.get("repeats") == "allow").with_settings(**hyperparameters)


def _estimate_inversion_seconds(data: TrainingData) -> float:
    return int(np.count_nonzero(data.is_trained)) ** 3 / INVERSION_FLOPS_PER_SECOND


def _estimate_neighbor_seconds(counts: Array) -> float:
    return float(np.square(counts, dtype=np.float64).sum()) / COOCCURRENCES_PER_SECOND


def _get_content_space(model: ContentBased, is_rated: bool) -> SearchSpace:
    space: SearchSpace = {"normalize_items": [True, False]}
    return space | {"weighting": ["uniform", "rating", "centered"]} if is_rated else space


_KNN_SPACE: SearchSpace = {
    "neighbors": Range(10, 1000),
    "similarity": list(SIMILARITIES),
    "shrinkage": Range(0.1, 1000.0),
    "beta": Range(0.0, 1.0),
}

MODELS = (
    ModelEntry(
        "graph-filter",
        "graph filter",
        GraphFilter,
        tag="graph_filter",
        keys="neighbors rank candidates low_pass user_exponent item_exponent power seed amounts",
        state=StoredType(
            "graph_filter_state",
            GraphFilterState,
            f"{INCREMENTAL_KEYS} neighbors basis scales eigenvalues n_candidates",
        ),
        space={
            "rank": Range(4, 512),
            "low_pass": Range(0.05, 2.0),
            "user_exponent": Range(0.2, 0.7),
            "item_exponent": Range(0.25, 0.65),
            "power": Range(0.5, 1.4),
        },
    ),
    ModelEntry(
        "item-knn",
        "item kNN",
        ItemKNN,
        tag="item_knn",
        keys="neighbors similarity shrinkage beta amounts",
        state=StoredType("item_knn_state", ItemKNNState, f"{INCREMENTAL_KEYS} neighbors"),
        space=_KNN_SPACE,
        estimate_seconds=lambda data: _estimate_neighbor_seconds(data.user_counts),
    ),
    ModelEntry(
        "als",
        "ALS",
        ALS,
        tag="als",
        keys="factors epochs regularization alpha seed amounts",
        state=StoredType("als_state", ALSState, f"{INCREMENTAL_KEYS} user_factors vectors alpha regularization"),
        space={"factors": [16, 32, 64, 128, 256], "regularization": Range(0.3, 300.0), "alpha": Range(0.3, 100.0)},
    ),
    ModelEntry(
        "bpr",
        "BPR",
        BPR,
        tag="bpr",
        keys="factors epochs learning_rate regularization seed amounts",
        state=StoredType(
            "bpr_state", BPRState, f"{INCREMENTAL_KEYS} user_factors vectors learning_rate regularization seed"
        ),
        space={
            "factors": [16, 32, 64, 128, 256],
            "epochs": Range(15, 150),
            "learning_rate": Range(0.03, 0.3),
            "regularization": Range(0.001, 0.1),
        },
    ),
    ModelEntry(
        "ease",
        "EASE",
        EASE,
        tag="ease",
        keys="regularization amounts",
        state=StoredType("ease_state", EASEState, f"{INCREMENTAL_KEYS} weights trained_items scoreable overlay"),
        space={"regularization": Range(1.0, 10_000.0)},
        estimate_seconds=_estimate_inversion_seconds,
    ),
    ModelEntry(
        "user-knn",
        "user kNN",
        UserKNN,
        tag="user_knn",
        keys="neighbors similarity shrinkage beta amounts",
        state=StoredType("user_knn_state", UserKNNState, f"{INCREMENTAL_KEYS} neighbors positives measure n_neighbors"),
        space=_KNN_SPACE,
        estimate_seconds=lambda data: _estimate_neighbor_seconds(data.item_counts),
    ),
    ModelEntry(
        "biased-mf",
        "biased MF",
        BiasedMF,
        tag="biased_mf",
        keys="factors epochs learning_rate regularization solver patience clip seed dtype",
        state=StoredType(
            "biased_mf_state",
            BiasedMFState,
            f"{INCREMENTAL_KEYS} user_factors user_bias vectors mean rating_std rating_range clip losses",
        ),
        space={"factors": [16, 32, 64, 128], "learning_rate": Range(0.005, 0.08), "regularization": Range(0.005, 0.3)},
        is_compared=lambda problem: problem.data.user_items.is_rated,
    ),
    ModelEntry(
        "content",
        "content",
        ContentBased,
        tag="content_based",
        keys="features weighting normalize_items dtype",
        state=StoredType(
            "profile_state",
            ProfileState,
            f"{STATE_KEYS} vectors norms rating_weighting clips_negative_ratings features",
        ),
        space=_get_content_space,
        is_compared=lambda problem: problem.features is not None,
        create=_create_content_model,
    ),
    ModelEntry(
        "hybrid",
        "hybrid",
        Hybrid,
        tag="hybrid",
        keys="members weights new_item_slots seed",
        state=StoredType("hybrid_state", HybridState, f"{STATE_KEYS} members weights seed evidence_scales"),
        is_compared=lambda problem: problem.features is not None or problem.allows_repeats,
        create=_create_hybrid,
    ),
    ModelEntry(
        "popularity",
        "popularity",
        Popularity,
        tag="popularity",
        keys="by damping",
        state=StoredType("popularity_state", PopularityState, f"{STATE_KEYS} scores"),
        space=lambda model, is_rated: {"damping": Range(0.1, 300.0)} if model.by == "rating" else {},
        tunes_half_life=True,
        is_compared=lambda problem: False,  # it is a baseline
    ),
    ModelEntry(
        "buy-again",
        "buy again",
        BuyAgain,
        tag="buy_again",
        keys="amounts",
        state=StoredType("buy_again_state", BuyAgainState, STATE_KEYS),
        tunes_half_life=True,
        is_compared=lambda problem: False,  # it is a baseline
    ),
)


def find_entry(model: Model[Any]) -> ModelEntry | None:
    """Return the entry of the class of `model`, or of its nearest registered base class."""
    return next((entry for entry in MODELS if isinstance(model, entry.cls)), None)


for _entry in MODELS:
    register_types(StoredType(_entry.tag, _entry.cls, f"{_entry.keys} {SHARED_KEYS}", takes_threads=True), _entry.state)
