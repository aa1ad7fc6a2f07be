"""From format version 1, whose tags and keys were Python names, to version 2."""

from typing import Any

# For each version 1 tag: its version 2 tag, and the keys that change. Keys that version 2 adds are optional.
RENAMES: dict[str, tuple[str, dict[str, str]]] = {
    "SparseRows": ("csr_matrix", {"offsets": "indptr", "columns": "indices", "values": "data", "width": "n_columns"}),
    "PackedStrings": ("strings", {}),
    "IntegerIds": ("integer_ids", {}),
    "StringIds": ("string_ids", {}),
    "TextEncoder": ("text_encoder", {"longest_phrase": "max_ngram"}),
    "LabelEncoder": ("label_encoder", {}),
    "NumberEncoder": ("number_encoder", {"low": "min", "high": "max"}),
    "Groups": ("groups", {}),
    "ItemFeatures": ("item_features", {"rows": "matrix"}),
    "Baskets": ("user_item_matrix", {"pairs": "matrix", "rated": "is_rated"}),
    "Absent": ("item_statistics", {}),
    "History": (
        "training_data",
        {"baskets": "user_items", "dated": "has_dates", "weighing": "weighting", "absent": "global_statistics"},
    ),
    "Weighing": ("feedback_weighting", {}),
    "Measure": ("similarity_measure", {}),
    "Ranker": ("fitted_model", {"learned": "state"}),
    "Popularity": ("popularity", {}),
    "ItemScores": ("popularity_state", {}),
    "BuyAgain": ("buy_again", {}),
    "OwnItems": ("buy_again_state", {}),
    "ContentBased": ("content_based", {}),
    "Profiles": (
        "profile_state",
        {"lengths": "norms", "weighting": "rating_weighting", "positive_ratings": "clips_negative_ratings"},
    ),
    "ItemKNN": ("item_knn", {}),
    "ItemNeighbours": ("item_knn_state", {"neighbours": "neighbors"}),
    "UserKNN": ("user_knn", {}),
    "UserNeighbours": (
        "user_knn_state",
        {"neighbours": "neighbors", "likes": "positives", "n_neighbours": "n_neighbors"},
    ),
    "EASE": ("ease", {}),
    "ItemWeights": ("ease_state", {"trained": "trained_items"}),
    "GraphFilter": ("graph_filter", {}),
    "GraphScores": ("graph_filter_state", {"neighbours": "neighbors"}),
    "ALS": ("als", {}),
    "ConfidenceFactors": ("als_state", {}),
    "BPR": ("bpr", {}),
    "PairwiseFactors": ("bpr_state", {}),
    "BiasedMF": ("biased_mf", {}),
    "RatingFactors": ("biased_mf_state", {"spread": "rating_std", "bounds": "rating_range"}),
    "Hybrid": ("hybrid", {}),
    "Blended": ("hybrid_state", {}),
}


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return the version 2 form of `header`, in which a `History` becomes training data and feedback that wraps it."""
    objects: list[dict[str, Any]] = []
    new_indices: list[int] = []
    for entry in header["objects"]:
        tag, keys = RENAMES[entry["type"]]
        fields = {keys.get(key, key): _renumber_objects(value, new_indices) for key, value in entry["fields"].items()}
        if "history" in fields:  # a model's state
            fields["feedback"] = fields.pop("history")
        objects.append({"type": tag, "fields": fields})
        if tag == "training_data":
            feedback = {"data": {"object": len(objects) - 1}, "weighting": fields.pop("weighting")}
            objects.append({"type": "feedback", "fields": feedback})
        new_indices.append(len(objects) - 1)
    roots = {key: _renumber_objects(header[key], new_indices) for key in ("model", "state")}
    return header | {"objects": objects} | roots


def _renumber_objects(value: Any, new_indices: list[int]) -> Any:
    if isinstance(value, list):
        return [_renumber_objects(element, new_indices) for element in value]
    if isinstance(value, dict):
        return {
            tag: new_indices[content] if tag == "object" else _renumber_objects(content, new_indices)
            for tag, content in value.items()
        }
    return value
