"""The request methods of `Model`. Each reads one immutable `FittedModel`, so it takes no lock."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recfast.data.ids import Id, IdsLike, as_ids
from recfast.data.interactions import Interactions
from recfast.errors import ColdStartError, InputError, InputTypeError, NotFittedError, UnsupportedError
from recfast.models.capabilities import Capabilities
from recfast.runtime.validation import check_choice
from recfast.serving.cold_start import COLD_CHOICES, COLD_HINT, Cold
from recfast.serving.explanation import Explanation, build_explanation
from recfast.serving.fitted_model import FittedModel
from recfast.serving.item_lists import ItemList, is_per_user
from recfast.serving.pipeline import Request
from recfast.serving.queries import (
    BASKET_KEY,
    QueryBatch,
    resolve_basket,
    resolve_histories,
    resolve_items,
    resolve_pairs,
    resolve_users,
)
from recfast.serving.results import RankedItems, Recommendations
from recfast.serving.state import ModelState

Repeats = Literal["exclude", "allow"]


class RequestMethods[State: ModelState]:
    """The part of `Model` that serves requests."""

    repeats: Repeats
    threads: int | None
    _fitted: FittedModel[State] | None
    _n_reserved_slots = 0

    @property
    def capabilities(self) -> Capabilities:
        """The operations that this model supports, and the data that it requires."""
        raise NotImplementedError

    @property
    def predicts_ratings(self) -> bool:
        """Whether this model supports `predict`."""
        return self.capabilities.predicts_ratings

    def recommend(
        self,
        users: IdsLike | None = None,
        k: int = 10,
        allow: ItemList = None,
        block: ItemList = None,
        cold: Cold = "popular",
        *,
        max_per: Mapping[str, int] | None = None,
        diversity: float = 0.0,
    ) -> Recommendations:
        """Return the top `k` items for each user.

        The constraints combine, apply to fallback lists too, and shorten a list only when no eligible item remains.

        Args:
            users: One id or many; by default every user of the training data.
            k: The maximum length of a list.
            allow: Only these items may appear, and an empty list allows nothing. For per-user lists, pass a mapping
                or `Interactions`; a user who is not in it gets no items. In a mapping, the key None holds a list
                for all users, which is intersected with each per-user list.
            block: These items may not appear; for all users or per user, like `allow`.
            cold: For a user whom the model cannot score: "popular" gives the most popular items, marked as a
                fallback; "skip" gives an empty list; "error" raises `ColdStartError`.
            max_per: The maximum number of items in a list from one group, as in `{"family": 2}`.
            diversity: From 0 to 1, the weight of the penalty for similarity to a higher-ranked item (maximal
                marginal relevance).
        """
        return self._require_fitted().pipeline.run(
            Request(
                resolve_users,
                users,
                k,
                allow,
                block,
                cold,
                max_per,
                diversity,
                self.repeats == "exclude",
                self._n_reserved_slots,
                self.threads,
                type(self).__name__,
            )
        )

    @overload
    def recommend_for(self, history: Interactions, k: int = 10, *args: Any, **kwargs: Any) -> Recommendations: ...
    @overload
    def recommend_for(self, history: IdsLike, k: int = 10, *args: Any, **kwargs: Any) -> RankedItems: ...

    def recommend_for(
        self,
        history: IdsLike | Interactions,
        k: int = 10,
        allow: ItemList = None,
        block: ItemList = None,
        cold: Cold = "popular",
        *,
        ratings: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        times: Any = None,
        repeats: Repeats | None = None,
        max_per: Mapping[str, int] | None = None,
        diversity: float = 0.0,
    ) -> RankedItems | Recommendations:
        """Return the top `k` items for a basket or a new user's history, which the model does not store.

        Args:
            history: Item ids, for one `RankedItems`; or `Interactions`, for `Recommendations` for each of their
                users. Unknown items are ignored, and a history with no others is cold.
            ratings, weights, times: One value for each of the item ids. Unrated items are positive.
            repeats: Whether the history's items may be listed. By default "exclude" for a basket, which is item
                ids without ratings or times, and otherwise the model's.
            k, allow, block, cold, max_per, diversity: See `recommend`.
        """
        pipeline, capabilities = self._require_fitted().pipeline, self.capabilities
        if isinstance(history, Interactions):
            if any(column is not None for column in (ratings, weights, times)):
                raise InputError(
                    "ratings, weights and times must be None when history is Interactions, which holds them"
                )
            resolve_ids, is_basket = partial(resolve_histories, capabilities.needs_times, self.threads), False
        elif isinstance(history, Mapping) or any(is_per_user(items) for items in (allow, block) if items is not None):
            raise InputError("for one basket, history, allow and block must be item lists; pass ratings as ratings=")
        else:
            resolve_ids = partial(resolve_basket, ratings, weights, times, capabilities.needs_times)
            is_basket = ratings is None and times is None
        if repeats is None:
            repeats = "exclude" if is_basket and not capabilities.lists_only_seen_items else self.repeats
        else:
            check_choice("repeats", repeats, ("exclude", "allow"))
        options = repeats == "exclude", self._n_reserved_slots, self.threads, type(self).__name__
        result = pipeline.run(Request(resolve_ids, history, k, allow, block, cold, max_per, diversity, *options))
        if isinstance(history, Interactions):
            return result
        return RankedItems(result[BASKET_KEY], result.scores(BASKET_KEY), result.is_fallback(BASKET_KEY))

    def similar_items(
        self,
        items: IdsLike | None = None,
        k: int = 10,
        allow: ItemList = None,
        block: ItemList = None,
        cold: Cold = "skip",
        *,
        max_per: Mapping[str, int] | None = None,
        diversity: float = 0.0,
    ) -> Recommendations:
        """Return the `k` most similar other items for each item.

        Args:
            items: One id or many; by default the whole catalogue.
            k, allow, block, cold, max_per, diversity: See `recommend`, with items in the role of users.
        """
        fitted = self._require_fitted()
        pipeline = fitted.get_item_pipeline(self._build_checked_similarity_state)
        items = fitted.listable_items if items is None else items
        options = True, 0, self.threads, type(self).__name__, ("item", "similar")
        return pipeline.run(Request(resolve_items, items, k, allow, block, cold, max_per, diversity, *options))

    def similar_users(self, users: IdsLike | None = None, k: int = 10) -> Recommendations:
        """Return the `k` other users with the highest positive cosine to each of `users`; by default all of them.

        A cold user gets an empty list.
        """
        fitted = self._require_fitted()
        if not self.capabilities.has_similar_users:
            self._raise_unsupported("does not support similar users")
        return fitted.get_user_index(self.threads).search(users, k, self.threads)

    def score_pairs(self, users: IdsLike, items: IdsLike) -> NDArray[np.floating[Any]]:
        """Return the score that `recommend` gives each (user, item) pair, without searching the catalogue.

        Seen items are scored too. The score is NaN for a user with no usable history, and for an item that the model
        could never list: one that is unknown, removed, has no score, or is not reached by a neighbor model.

        Args:
            users, items: The ids of each pair. One id on either side pairs with all of the other.
        """
        fitted = self._require_fitted()
        for name, ids in ("users", users), ("items", items):
            if isinstance(ids, set | frozenset | Mapping):
                raise InputTypeError(f"{name} must be one id or an ordered sequence of ids, not {type(ids).__name__}")
        indices = resolve_pairs(as_ids("users", users), as_ids("items", items), fitted.data)
        return fitted.pipeline.score_pairs(*indices, self.threads)

    def explain(self, user: Id, item: Id) -> Explanation:
        """Return what each history item and feature contributes to the score of `item` for `user`."""
        fitted = self._require_fitted()
        if not self.capabilities.explains_scores:
            self._raise_unsupported("gives an item the same score for every user, so it has nothing to explain")
        users, items = fitted.data.users.find("user", [user]), fitted.data.catalogue.find("item", [item])
        if np.isnan(score := fitted.pipeline.score_pairs(users, items, self.threads).item()):
            if not fitted.state.encode_queries(QueryBatch.from_users(fitted.data, users), self.threads).is_warm[0]:
                raise ColdStartError(f"user {user!r} is cold, so their list is the popularity fallback")
            problem = f"{type(self).__name__} has no score for item {item!r} and user {user!r}"
            raise ColdStartError(problem, hint="the item is unknown, removed, untrained or not among the neighbors")
        contributions = fitted.state.explain(users.item(), items.item(), self.threads)
        return build_explanation(user, item, score, contributions, fitted.data.catalogue)

    def predict(self, users: IdsLike, items: IdsLike, cold: Cold = "popular") -> NDArray[np.float64]:
        """Return the predicted rating of each (user, item) pair.

        Args:
            users, items: The ids of each pair. One id on either side pairs with all of the other.
            cold: Where the user or the item has no training ratings: "popular" predicts from whichever is known,
                or else gives the mean; "skip" gives NaN; "error" raises `ColdStartError`.
        """
        fitted = self._require_fitted()
        if not self.predicts_ratings:
            self._raise_unsupported("ranks but predicts no ratings: use BiasedMF, or a kNN model fitted on ratings")
        check_choice("cold", cold, COLD_CHOICES)
        user_ids, item_ids = as_ids("users", users), as_ids("items", items)
        ratings, is_warm = fitted.state.predict(*resolve_pairs(user_ids, item_ids, fitted.data), self.threads)
        if cold == "error" and not is_warm.all():
            user, item = (ids.item(np.argmin(is_warm) % len(ids)) for ids in (user_ids, item_ids))
            raise ColdStartError(f"user {user!r} or item {item!r} has no training ratings", hint=COLD_HINT)
        if cold == "skip":
            ratings[~is_warm] = np.nan
        return ratings

    def _build_checked_similarity_state(self, state: State) -> ModelState:
        if not self.capabilities.has_similar_items:
            self._raise_unsupported("does not support similar items")
        return self._build_similarity_state(state)

    def _build_similarity_state(self, state: State) -> ModelState:
        return state.build_similarity_state(self.threads)

    def _raise_unsupported(self, reason: str) -> NoReturn:
        raise UnsupportedError(f"{self!r} {reason}")

    def _require_fitted(self) -> FittedModel[State]:
        if self._fitted is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted: call fit(train) first")
        return self._fitted


def get_fitted_model[State: ModelState](model: RequestMethods[State]) -> FittedModel[State]:
    """Return the `FittedModel` of `model`, or raise `NotFittedError`."""
    return model._require_fitted()


def is_fitted(model: RequestMethods[Any]) -> bool:
    """Return whether `model` has been fitted or loaded."""
    return model._fitted is not None
