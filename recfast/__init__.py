"""recfast: top-K lists and predicted ratings from users' events and items' features, and their evaluation."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recfast import data, datasets, kernels, reference, split
    from recfast.data import Ids, Interactions, ItemFeatures, read_interactions, read_item_features
    from recfast.errors import (
        ColdStartError,
        DivergenceError,
        FileError,
        InputError,
        InputTypeError,
        LimitError,
        MissingDependencyError,
        MissingFileError,
        NotFittedError,
        RecfastError,
        UnknownIdError,
        UnsupportedError,
    )
    from recfast.evaluation import Comparison, Recommender, Report, Tuning, compare, evaluate, tune
    from recfast.kernels import (
        LCG,
        TopK,
        TopKIndex,
        accumulate_profiles,
        default_threads,
        sgd_epoch,
        show_progress,
        simd_level,
        simd_levels,
        top_k,
    )
    from recfast.models import (
        ALS,
        BPR,
        EASE,
        BiasedMF,
        BuyAgain,
        Capabilities,
        ContentBased,
        Explanation,
        GraphFilter,
        Hybrid,
        ItemKNN,
        Model,
        Popularity,
        RankedItems,
        Recommendations,
        UserKNN,
        load,
    )

__version__ = "0.1.0"

__all__ = [
    "ALS",
    "BPR",
    "EASE",
    "LCG",
    "BiasedMF",
    "BuyAgain",
    "Capabilities",
    "ColdStartError",
    "Comparison",
    "ContentBased",
    "DivergenceError",
    "Explanation",
    "FileError",
    "GraphFilter",
    "Hybrid",
    "Ids",
    "InputError",
    "InputTypeError",
    "Interactions",
    "ItemFeatures",
    "ItemKNN",
    "LimitError",
    "MissingDependencyError",
    "MissingFileError",
    "Model",
    "NotFittedError",
    "Popularity",
    "RankedItems",
    "RecfastError",
    "Recommendations",
    "Recommender",
    "Report",
    "TopK",
    "TopKIndex",
    "Tuning",
    "UnknownIdError",
    "UnsupportedError",
    "UserKNN",
    "accumulate_profiles",
    "compare",
    "data",
    "datasets",
    "default_threads",
    "evaluate",
    "kernels",
    "load",
    "read_interactions",
    "read_item_features",
    "reference",
    "sgd_epoch",
    "show_progress",
    "simd_level",
    "simd_levels",
    "split",
    "top_k",
    "tune",
]

if not TYPE_CHECKING:
    # Each layer is imported on first use, so a program that needs only the kernels pays only for them.
    _LAYERS = ("errors", "kernels", "data", "models", "evaluation")

    def __getattr__(name: str) -> object:
        if name in (*_LAYERS, "datasets", "reference", "spark", "split"):
            return importlib.import_module(f"recfast.{name}")
        for layer in _LAYERS if name in __all__ else ():
            if (found := getattr(importlib.import_module(f"recfast.{layer}"), name, None)) is not None:
                return globals().setdefault(name, found)
        raise AttributeError(f"module 'recfast' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
