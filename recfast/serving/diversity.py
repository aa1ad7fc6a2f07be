"""The item-item similarity that `diversity` penalizes."""

import numpy as np

from recfast.data.features.item_features import ItemFeatures, get_feature_matrix
from recfast.feedback.weighting import Feedback
from recfast.kernels.linalg.conversion import as_matrix
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix, gather_rows
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.runtime.validation import FLOAT32
from recfast.serving.similarities import SimilarityMeasure, SimilaritySpace

N_NEIGHBORS = 100  # without features, the similarity is kept for this many neighbors of each item


def build_similarity_factors(
    feedback: Feedback, items: ItemFeatures | None, threads: int | None
) -> tuple[Matrix, Matrix]:
    """Return `left` and `right`, where the similarity of items a and b is `left[a] . right[b]`.

    It is the cosine of their features in `items` or, without any, of their users' positive interactions.
    """
    catalogue = feedback.data.catalogue
    if items is not None and items.n_features:
        features = as_matrix("features", get_feature_matrix(items), FLOAT32)
        rows = gather_rows(features, items.ids.find("items", catalogue))
        unit_vectors = compute_row_norms("features", rows, normalize=True, threads=threads)[0]
        return unit_vectors, unit_vectors
    feedback.data.require_events("diversity without item features")
    positives, all_items = feedback.compute_positives(), np.arange(len(catalogue), dtype=np.int32)
    space = SimilaritySpace(SimilarityMeasure("cosine"), positives.transpose(threads), positives)
    neighbors = space.find_nearest(space.rows, all_items, N_NEIGHBORS, threads)
    return neighbors, CSRMatrix.from_one_hot(all_items, len(catalogue), FLOAT32)
