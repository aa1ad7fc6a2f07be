"""Queries that a model cannot score: detecting them, and the `cold` policy."""

from typing import Literal

import numpy as np

from recfast.data.ids import Id
from recfast.errors import Argument, ColdStartError
from recfast.kernels.search.filters import Filters
from recfast.kernels.search.results import TopK
from recfast.kernels.search.retriever import Retriever
from recfast.runtime.validation import Array, is_all_true
from recfast.serving.constraints import Constraints
from recfast.serving.state import Queries

Cold = Literal["popular", "skip", "error"]
COLD_CHOICES = ("popular", "skip", "error")
COLD_HINT = t"pass {Argument('cold', 'popular')} or {Argument('cold', 'skip')}"


def find_cold_queries(
    retriever: Retriever,
    queries: Queries,
    top: TopK,
    constraints: Constraints,
    is_listable: Array | None,
    threads: int | None,
) -> Array:
    """Return whether each query is cold. `top` and `constraints` have a row for each of the warm `queries`.

    A neighbor model's query is also cold if it reaches no unseen item, whatever the allow and block lists are.
    """
    is_cold = ~queries.is_warm
    if retriever.has_positive_only_member and not is_all_true(top.counts):
        empty_rows = np.flatnonzero(top.counts == 0)
        unseen = Filters(is_listable, constraints.select_queries(empty_rows).excluded)
        counts = retriever.search(queries.vectors[empty_rows], 1, unseen, threads).counts
        is_cold[np.flatnonzero(queries.is_warm)[empty_rows]] = counts == 0
    return is_cold


def build_cold_error(model_name: str, subject: str, query_id: Id) -> ColdStartError:
    """Return the error for `cold="error"`. `subject` is "user" or "item"."""
    problem = f"{model_name} cannot score {subject} {query_id!r} (unknown id, or no positive interactions)"
    return ColdStartError(t"{problem} and {Argument('cold', 'error')}", value=query_id, hint=COLD_HINT)
