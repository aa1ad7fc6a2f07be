"""The recommender models and their base class."""

from recfast.models.base import Model
from recfast.models.baselines.buy_again import BuyAgain
from recfast.models.baselines.popularity import Popularity
from recfast.models.capabilities import Capabilities
from recfast.models.content.content_based import ContentBased
from recfast.models.ensemble.hybrid import Hybrid
from recfast.models.factorization.als import ALS
from recfast.models.factorization.biased_mf import BiasedMF
from recfast.models.factorization.biased_mf_solvers import Loss
from recfast.models.factorization.bpr import BPR
from recfast.models.linear.ease import EASE
from recfast.models.linear.graph_filter import GraphFilter
from recfast.models.loading import load
from recfast.models.neighborhood.item_knn import ItemKNN
from recfast.models.neighborhood.user_knn import UserKNN
from recfast.models.registry import Range  # the import also registers the stored types
from recfast.serving.explanation import Explanation
from recfast.serving.results import RankedItems, Recommendations

__all__ = [
    "ALS",
    "BPR",
    "EASE",
    "BiasedMF",
    "BuyAgain",
    "Capabilities",
    "ContentBased",
    "Explanation",
    "GraphFilter",
    "Hybrid",
    "ItemKNN",
    "Loss",
    "Model",
    "Popularity",
    "Range",
    "RankedItems",
    "Recommendations",
    "UserKNN",
    "load",
]
