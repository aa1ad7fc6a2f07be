"""Compare accuracy after many updates with a refit on the same events.

python -m bench.daily_updates online-retail "GraphFilter()" "ALS()"

The model is fitted on the first 40% of the events by time, and updated with the next 45% in 60 batches. At each
checkpoint both models are evaluated on the next 15% of the events. New items are those absent from the first fit.
"""

import argparse
import time

import numpy as np

import recfast as rf
from bench import real

N_BATCHES, CHECKPOINTS = 60, (20, 35, 50, 55, 60)


def load_events(name: str) -> tuple[rf.Interactions, np.ndarray]:
    """Return the events of the data set `name`, and the quantile of each one's timestamp."""
    if name == "online-retail":
        events = rf.read_interactions(real.DATA_DIRECTORY / name / "*.csv")
    else:
        events = real.load_movielens(name.removeprefix("ml-"))
    return events, np.sort(events.times).searchsorted(events.times) / len(events)


def measure_updates(name: str, expression: str) -> str:
    """Return the table row of the model `expression` on the data set `name`."""
    (events, quantiles), bounds = load_events(name), np.linspace(0.4, 0.85, N_BATCHES + 1)
    initial_events = events.select(quantiles < bounds[0])
    model, seconds, ratios = real.parse_model(expression).fit(initial_events), [], []
    is_new = np.append(np.bincount(initial_events.item_index, minlength=events.n_items) == 0, False)
    for batch in range(1, N_BATCHES + 1):
        start = time.perf_counter()
        model.update(events.select((quantiles >= bounds[batch - 1]) & (quantiles < bounds[batch])))
        seconds.append(time.perf_counter() - start)
        if batch in CHECKPOINTS:
            variants = model, model.with_settings().fit(events.select(quantiles < bounds[batch]))
            test = events.select((quantiles >= bounds[batch]) & (quantiles < bounds[batch] + 0.15))
            metric = "rmse" if isinstance(model, rf.BiasedMF) else "ndcg@20"
            updated, refitted = (rf.evaluate(variant, test, 20, cold="skip")[metric] for variant in variants)
            ratios.append(updated / refitted)
    recommended = [np.unique(variant.recommend(k=10, cold="skip").top.indices) for variant in variants]
    new_items = " of ".join(str(np.count_nonzero(is_new[items])) for items in recommended)
    accuracy = f"{metric} | {np.mean(ratios):.3f} | {min(ratios):.3f} to {max(ratios):.3f}"
    return f"| {name} | `{expression}` | {accuracy} | {new_items} | {1000 * np.median(seconds):.0f} |"


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=("online-retail", "ml-100k", "ml-latest-small"))
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a Python expression")
    arguments = parser.parse_args()
    print("| data | model | metric | updated / refitted | range | new items, updated of refitted | median update, ms |")
    for expression in arguments.models:
        print(measure_updates(arguments.data, expression), flush=True)


if __name__ == "__main__":
    main()
