"""`recfast evaluate`: evaluate a saved model on test events, or fit and evaluate a model on a train/test split."""

import argparse
import dataclasses
import json
import math
from typing import Any

import recfast as rf
from recfast.cli import inputs
from recfast.cli.batches import find_duplicate_batch
from recfast.cli.options import models as model_options, splits
from recfast.errors import InputError
from recfast.evaluation.overlap import describe_overlap, match_test_pairs
from recfast.models.requests import get_fitted_model
from recfast.persistence.container import is_saved_model

MAX_OVERLAP_FRACTION = 0.1
OVERLAP_HINT = "pass only later events, or omit MODEL to fit and evaluate on a train/test split"


def register_commands(commands: Any) -> None:
    """Add the command to the parser."""
    parser = commands.add_parser(
        "evaluate",
        help="evaluate a model on held-out events",
        usage="recfast evaluate [MODEL] DATA [DATA ...] [options]",
        description="With a saved MODEL, DATA is the test events. Without, DATA is split, and a model is fitted.",
    )
    parser.add_argument("-k", type=int, action="append", metavar="N", help="a cutoff (list length); default: 10 and 20")
    parser.add_argument("--cold", choices=("popular", "skip", "error"), default="popular")
    parser.add_argument("--json", action="store_true", help="print JSON")
    inputs.add_load_options(parser)
    splits.add_split_options(parser)
    inputs.add_data_options(parser)
    model_options.add_model_options(parser)
    parser.set_defaults(run=run_evaluate)


def run_evaluate(options: argparse.Namespace) -> None:
    """Print the report."""
    if is_saved_model(options.data[0]):
        options.saved = options.data.pop(0)
        model = inputs.load_model(options.saved, options)
        if not options.data:
            raise InputError("DATA is missing after MODEL: run recfast evaluate MODEL DATA")
        fit_options = ("model", "set", "items", "half_life", "repeats", "split", "test_fraction", "tune", "trials")
        if any(getattr(options, name) for name in fit_options):
            raise InputError("a saved MODEL is evaluated without refitting: omit the model, split and tuning options")
        test = inputs.read_events_for_model(model, options)
        _check_no_overlap(model, test, options)
    else:
        events, items = inputs.read_data(options)
        train, test = splits.split_events(events, options.split, options.test_fraction)
        model = model_options.fit_model(options, train, items)
    with rf.show_progress("ranking"):
        report = rf.evaluate(model, test, options.k or (10, 20), options.min_rating, options.cold)
    if options.json:
        counts = ["n_users", *(field.name for field in dataclasses.fields(report) if field.name.startswith("n_"))]
        metrics = {name: None if math.isnan(value) else value for name, value in report.items()}
        print(json.dumps(metrics | {name: getattr(report, name) for name in counts}))
    else:
        print(report)


def _check_no_overlap(model: rf.Model[Any], test: rf.Interactions, options: argparse.Namespace) -> None:
    """Raise if `test` is a training batch or exceeds `MAX_OVERLAP_FRACTION`. `evaluate` excludes a smaller overlap."""
    is_overlap = match_test_pairs(get_fitted_model(model).data, test, options.threads).is_overlap
    if is_overlap.sum() > MAX_OVERLAP_FRACTION * len(is_overlap):
        raise InputError(f"{describe_overlap(is_overlap)}; {OVERLAP_HINT}")
    if cause := find_duplicate_batch(model, test, options)[0]:
        raise InputError(f"the test events overlap the training events: {cause}; {OVERLAP_HINT}")
