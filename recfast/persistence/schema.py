"""The stored tag and keys of each type in a saved model.

They are literals, so Python names can change without a change of format: list a renamed attribute in `attributes`.
Changing a tag, a key or its meaning needs a new `FORMAT_VERSION` and a migration.
"""

import functools
import inspect
from collections.abc import Mapping
from typing import NamedTuple

from recfast.data.features.encoders import LabelEncoder, NumberEncoder, TextEncoder
from recfast.data.features.groups import Groups
from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids
from recfast.data.packed_ids import PackedIds, PackedStrings
from recfast.feedback.item_statistics import ItemStatistics
from recfast.feedback.merging import EventLog
from recfast.feedback.sequences import UserSequences
from recfast.feedback.time_outliers import TimeRange
from recfast.feedback.training_data import TrainingData
from recfast.feedback.user_items import UserItemMatrix
from recfast.feedback.weighting import Feedback, FeedbackWeighting
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.serving.fitted_model import FittedModel
from recfast.serving.similarities import SimilarityMeasure


class StoredType(NamedTuple):
    """How instances of `cls` are saved. They are rebuilt by passing the attributes to `cls` as keyword arguments."""

    tag: str
    cls: type
    keys: str
    """The stored keys, separated by spaces."""
    attributes: Mapping[str, str] = {}
    """The attribute of each key that is not named like it."""
    takes_threads: bool = False
    """Whether `cls` also takes the `threads` argument of `load`."""

    def get_attributes(self) -> dict[str, str]:
        """Return the attribute name of each stored key."""
        return {key: self.attributes.get(key, key) for key in self.keys.split()}


TYPES_BY_TAG: dict[str, StoredType] = {}
TYPES_BY_CLASS: dict[type, StoredType] = {}


def register_types(*stored_types: StoredType) -> None:
    """Allow `stored_types` in saved files. The model registry adds each model and its state."""
    for stored_type in stored_types:
        TYPES_BY_TAG[stored_type.tag] = TYPES_BY_CLASS[stored_type.cls] = stored_type


@functools.cache
def get_checked_attributes(tag: str) -> dict[str, str]:
    """Return `get_attributes` of the type with `tag`. Raise `TypeError` if saving it would lose a parameter."""
    stored_type = TYPES_BY_TAG[tag]
    attributes, parameters = stored_type.get_attributes(), inspect.signature(stored_type.cls).parameters
    if mismatched := (parameters.keys() - {"threads"}) ^ set(attributes.values()):
        raise TypeError(f"the stored keys of {tag!r} and the parameters of its class differ in {sorted(mismatched)}")
    return attributes


register_types(
    StoredType("csr_matrix", CSRMatrix, "indptr indices data n_columns"),
    StoredType("strings", PackedStrings, "text offsets"),
    StoredType("integer_ids", Ids, "values"),
    StoredType("string_ids", PackedIds, "strings order"),
    StoredType("text_encoder", TextEncoder, "column max_ngram stop_words terms idf", {"max_ngram": "longest_phrase"}),
    StoredType("label_encoder", LabelEncoder, "column separator labels"),
    StoredType("number_encoder", NumberEncoder, "column min max mean", {"min": "low", "max": "high"}),
    StoredType("groups", Groups, "encoder members"),
    StoredType(
        "item_features",
        ItemFeatures,
        "ids matrix encoders id_column titles title_column groups n_dropped",
        {"matrix": "_matrix", "encoders": "_encoders"},
    ),
    StoredType("user_item_matrix", UserItemMatrix, "matrix is_rated times"),
    StoredType("user_sequences", UserSequences, "indptr items values times"),
    StoredType("event_log", EventLog, "users items weights times"),
    StoredType("item_statistics", ItemStatistics, "n_users item_counts positive_threshold rating_counts"),
    StoredType(
        "training_data",
        TrainingData,
        "users catalogue user_items has_dates mean_rating global_statistics event_log has_unrated_events "
        "event_weights sequences",
    ),
    StoredType("time_range", TimeRange, "latest first_outlier last_outlier horizon"),
    StoredType("feedback_weighting", FeedbackWeighting, "min_rating half_life amounts time_range max_type_weight"),
    StoredType("feedback", Feedback, "data weighting"),
    StoredType("similarity_measure", SimilarityMeasure, "name shrinkage beta"),
    StoredType("fitted_model", FittedModel, "state items popularity columns removed_items batch_digests na_values"),
)
