"""Compare the default hybrid's weights, and BiasedMF's fold-in penalties, on validation data."""

import copy
import itertools
from unittest import mock

import numpy as np

import recfast as rf
from bench import real
from recfast.models import incremental
from recfast.models.ensemble.defaults import build_default_hybrid
from recfast.models.factorization import biased_mf_state

CASES = [(name, "exclude", n_users) for n_users in (np.inf, 60) for name in real.RANKING_DATASETS[:5]]
CASES.append(("online-retail", "allow", np.inf))


def compare_weights() -> None:
    """Print the percent change in nDCG@20 from the graph filter alone, with all users and with 60."""
    fitted = []
    for name, repeats, n_users in CASES:
        train, valid = (part.select(part.user_index < n_users) for part in real.load_validation_split(name))
        fitted.append((build_default_hybrid(real.load_features(name), repeats == "allow").fit(train), valid))

    def compute_ndcgs(*weights: float) -> np.ndarray:
        blends = (
            (model.with_weights([*weights[: len(model.members) - 1], weights[-1]]), valid) for model, valid in fitted
        )
        return np.array([rf.evaluate(*pair, 20)["ndcg@20"] for pair in blends])

    baseline = compute_ndcgs(1, 0, 0, 0)
    print("graph, content, buy again, popularity", CASES)
    for weights in itertools.product([1], [0.1, 0.2, 0.4], [0.5, 1], [0, 0.1, 0.3]):
        print(f"{weights!s:24}{''.join(f'{change:8.1f}' for change in 100 * (compute_ndcgs(*weights) / baseline - 1))}")


@mock.patch.object(incremental, "REFIT_SHARE", np.inf)  # otherwise `update` refits instead of folding in
def compare_penalties() -> None:
    """Print the RMSE of 20% of the users when they are folded in after the fit, and when they are part of it."""
    for name in real.RANKING_DATASETS[:3]:
        train, valid = real.load_validation_split(name)
        is_new_user = train.user_index % 5 == 0
        valid, base_model = valid.select(valid.user_index % 5 == 0), rf.BiasedMF().fit(train.select(~is_new_user))
        errors = {"refitted": rf.evaluate(rf.BiasedMF().fit(train), valid)["rmse"]}
        for penalties in itertools.product([1, 3, 6, 12], [0, 0.01, 0.04]):
            with mock.patch.multiple(biased_mf_state, PENALTY=penalties[0], PENALTY_PER_RATING=penalties[1]):
                errors[str(penalties)] = rf.evaluate(copy.copy(base_model).update(train.select(is_new_user)), valid)[
                    "rmse"
                ]
        print(name, ", ".join(f"{label} {error:.4f}" for label, error in errors.items()))


if __name__ == "__main__":
    compare_weights()
    compare_penalties()
