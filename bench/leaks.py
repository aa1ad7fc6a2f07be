"""Send a million requests of every type to every model, and fail if the resident memory grows."""

import contextlib
import itertools
import sys

import recfast as rf
from bench.scaling import read_memory_bytes

N_REQUESTS, N_SAMPLES = 1_000_000, 5
MAX_GROWTH_BYTES = 1_000_000  # about one byte per request


def main() -> None:
    """Print the resident memory at `N_SAMPLES` points. The requests before the first are the warm-up."""
    dataset = rf.datasets.subscribers()
    events, users, items = dataset.interactions, dataset.interactions.users[:], dataset.features.ids[:]
    content = rf.ContentBased(dataset.features)
    model_classes = (rf.Popularity, rf.BuyAgain, rf.ItemKNN, rf.UserKNN, rf.ALS, rf.BPR, rf.EASE, rf.GraphFilter)
    models = [model_class() for model_class in model_classes] + [content, rf.Hybrid([rf.EASE(), content])]
    models = [model.fit(events, items=dataset.features) for model in models]
    models.append(rf.BiasedMF(8).fit(rf.Interactions.from_sparse(events.to_sparse(), "ratings")))
    requests = [
        lambda model, n: model.recommend(model.users[n % len(users)]),
        lambda model, n: model.recommend([n, -n], block={n: model.catalogue[:2]}, diversity=0.2),
        lambda model, n: model.recommend(users[n % len(users)], max_per={"area": 1 + n}),
        lambda model, n: model.recommend_for([items[n % len(items)], f"unknown {n}"]),
        lambda model, n: model.similar_items(model.catalogue[n % len(items)]),
        lambda model, n: model.explain(model.users[n % len(users)], model.catalogue[n % len(items)]),
        lambda model, n: model.predict(model.users[n % len(users)], model.catalogue[:3]),
    ]
    calls, samples = enumerate(itertools.cycle(itertools.product(models, requests))), []
    for _ in range(N_SAMPLES):
        for request_index, (model, request) in itertools.islice(calls, N_REQUESTS // N_SAMPLES):
            with contextlib.suppress(rf.RecfastError):  # rejected requests must not leak either
                request(model, request_index)
        samples.append(read_memory_bytes("VmRSS"))
        print(f"{request_index + 1:9,} requests: {samples[-1] / 1e6:.2f} MB", flush=True)
    sys.exit(samples[-1] - samples[0] > MAX_GROWTH_BYTES)


if __name__ == "__main__":
    main()
