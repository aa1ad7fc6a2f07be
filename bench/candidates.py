"""Compare the recall of the default models' two-stage search with that of a full scan, on the real data sets."""

import argparse
import json
from pathlib import Path
from typing import Any

import recfast as rf
from bench import real
from recfast.models.ensemble.defaults import build_default_hybrid


def build_models(features: rf.ItemFeatures | None, **settings: Any) -> dict[str, rf.Model[Any]]:
    """Return the default models, with `settings` for their graph filter."""
    hybrid = build_default_hybrid(features)
    members = [rf.GraphFilter(**settings), *hybrid.members[1:]]
    return {"graph filter": members[0], "hybrid": hybrid.with_settings(members=members)}


def main() -> None:
    """Print recall@20 with the default `candidates`, and with a full scan."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=real.RANKING_DATASETS + real.SEQUENCE_DATASETS)
    parser.add_argument("--json", type=Path, help="a file to write")
    arguments, results = parser.parse_args(), {}
    for name in arguments.names:
        (train, test), features = real.load_test_split(name), real.load_features(name)
        for settings in {}, {"candidates": None}:
            for label, model in build_models(features, **settings).items():
                recall = rf.evaluate(model.fit(train), test, 20)["recall@20"]
                results.setdefault(name, {}).setdefault(label, []).append(round(recall, 5))
        print(name, results[name], flush=True)
    if arguments.json:
        lines = (f"{json.dumps(name)}: {json.dumps(recalls)}" for name, recalls in results.items())
        arguments.json.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
