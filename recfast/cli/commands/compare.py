"""`recfast compare`: split the events, fit the applicable models, and report the best one."""

import argparse
from typing import Any

import recfast as rf
from recfast.cli import inputs
from recfast.cli.options import models as model_options, splits
from recfast.cli.output import check_destination, check_replaceable, print_message
from recfast.evaluation.report import METRIC_LABELS


def register_commands(commands: Any) -> None:
    """Add the command to the parser."""
    parser = commands.add_parser("compare", help="fit several models and compare their metrics")
    parser.add_argument("--report", metavar="FILE", help="also write a self-contained HTML report")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("-k", type=int, default=10, metavar="N", help="the cutoff (list length); default: 10")
    parser.add_argument(
        "--metric", choices=METRIC_LABELS, default="ndcg", help="the metric that orders the models; default: ndcg"
    )
    parser.add_argument(
        "--models", type=model_options.parse_model_names, metavar="NAMES", help="default: all that apply to the data"
    )
    parser.add_argument("--min-rating", type=float, metavar="N", help="the relevance threshold; default: as for fit")
    parser.add_argument(
        "--repeats", choices=("exclude", "allow"), help="whether a user's training items can be relevant"
    )
    splits.add_split_options(parser)
    inputs.add_data_options(parser)
    parser.set_defaults(run=run_compare)


def run_compare(options: argparse.Namespace) -> None:
    """Print the comparison."""
    if options.report:
        check_destination(options.report, *inputs.list_input_paths(options))
        check_replaceable(options.report, "an HTML file", options.report.lower().endswith((".html", ".htm")))
    events, items = inputs.read_data(options)
    train, test = splits.split_events(events, options.split, options.test_fraction)
    hyperparameters = {name: value for name in ("repeats", "threads") if (value := getattr(options, name))}
    if "buy-again" in (options.models or ()):
        hyperparameters.setdefault("repeats", "allow")
    models = options.models and {
        name: model_options.create_model(name, hyperparameters, items) for name in options.models
    }
    with rf.show_progress("comparing"):
        comparison = rf.compare(
            models, train, test, options.k, options.min_rating, metric=options.metric, features=items, **hyperparameters
        )
    if options.report:
        comparison.save_report(options.report)
        print_message(f"wrote {options.report}")
    print(comparison.to_json() if options.json else comparison)
