"""The result of `explain`."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from recfast.data.ids import Id, Ids
from recfast.serving.state import Contributions

MAX_PRINTED_TERMS = 5


@dataclass(frozen=True, repr=False)
class Explanation:
    """The additive terms of an item's score for a user. It contains no data of any other user.

    The values of `items` and `other` sum to `score`. Unless `exact` is true, the history's terms are an approximation,
    and `other["unexplained"]` is the residual.
    """

    user: Id
    item: Id
    score: float
    exact: bool
    items: dict[Id, float]
    """The contribution of each item in the user's history, in descending order."""
    features: dict[str, float]
    """For a content model, the sum of `items` again, split by feature."""
    other: dict[str, float]
    """Terms that come from no history item, such as biases."""

    def __repr__(self) -> str:
        accuracy = "exact" if self.exact else "approximate"
        lines = [f"{self.item!r} scores {self.score:.4g} for {self.user!r} ({accuracy})"]
        for name, terms in (("history", self.items), ("features", self.features), ("other", self.other)):
            labels = [f"{key} {value:+.3g}" for key, value in itertools.islice(terms.items(), MAX_PRINTED_TERMS)]
            if labels:
                lines.append(f"  {name}: {', '.join(labels)}{', ...' if len(terms) > MAX_PRINTED_TERMS else ''}")
        return "\n".join(lines)


def build_explanation(user: Id, item: Id, score: float, terms: Contributions, catalogue: Ids) -> Explanation:
    """Return the explanation of `score` from a model's `terms`, whose items are indices into `catalogue`."""
    other = dict(terms.other)
    if not terms.exact:
        other["unexplained"] = score - float(terms.values.sum()) - sum(other.values())
    items = _sort_by_value(zip(catalogue[terms.items], terms.values.tolist(), strict=True))
    return Explanation(user, item, score, terms.exact, items, _sort_by_value(terms.features.items()), other)


def _sort_by_value[Key](terms: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    return dict(sorted((term for term in terms if term[1]), key=lambda term: -term[1]))
