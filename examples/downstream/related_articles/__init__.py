"""Find articles related to a reading history, by embedding similarity."""

from collections.abc import Mapping, Sequence

import numpy as np

import recfast as rf


class RelatedArticles:
    """A thread-safe index of article embeddings."""

    def __init__(self, embeddings: Mapping[str, Sequence[float]]) -> None:
        self._titles = list(embeddings)
        self._vectors = np.array(list(embeddings.values()), np.float32)
        self._index = rf.TopKIndex(self._vectors, metric="cosine")

    def find_related(self, titles: Sequence[str], k: int) -> list[str]:
        """Return the `k` unread articles most similar to the sum of the embeddings of `titles`."""
        is_read = np.isin(self._titles, titles)
        top: rf.TopK = self._index.search(rf.accumulate_profiles(is_read, self._vectors), k, allow=~is_read)
        return [self._titles[index] for index in top.indices[0, : top.counts[0]]]
