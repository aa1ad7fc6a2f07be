"""The options that select a model and its hyperparameters."""

import argparse
import inspect
import json
import time
from typing import Any

import recfast as rf
from recfast.cli.options.splits import split_events
from recfast.cli.output import print_message
from recfast.errors import InputError
from recfast.models import registry

MODELS = {entry.name: entry for entry in registry.MODELS}
_MODEL_ALIASES = {
    alias: name for name, entry in MODELS.items() for alias in (name.replace("-", ""), entry.cls.__name__.lower())
}


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for the model, its hyperparameters and tuning."""
    group = parser.add_argument_group("model")
    group.add_argument("--model", type=parse_model_name, metavar="NAME", help=", ".join(MODELS))
    group.add_argument(
        "--min-rating",
        type=float,
        metavar="N",
        help="the minimum positive rating; default: the mean, within 50-70%% of the scale",
    )
    group.add_argument("--half-life", type=_parse_literal, metavar="AGE", help="such as 14d")
    group.add_argument("--repeats", choices=("exclude", "allow"), help="whether to recommend a user's training items")
    group.add_argument(
        "--set",
        type=parse_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any other hyperparameter",
    )
    group.add_argument("--tune", action="store_true", help="tune the hyperparameters on 20%% of the training events")
    group.add_argument("--trials", type=int, metavar="N", help="the maximum number of tuning trials; default: 30")
    group.add_argument("--seconds", type=float, metavar="N", help="the time limit for starting tuning trials")


def fit_model(options: argparse.Namespace, train: rf.Interactions, items: rf.ItemFeatures | None) -> rf.Model[Any]:
    """Create the model that `options` specify, tune it if `--tune` is set, and fit it on all of `train`."""
    shared_names = ("min_rating", "half_life", "repeats", "threads")
    hyperparameters = {name: value for name in shared_names if (value := getattr(options, name)) is not None}
    hyperparameters |= {name.replace("-", "_"): value for name, value in options.set}
    options.model = options.model or ("hybrid" if items and items.n_features else "graph-filter")  # for error messages
    model = create_model(options.model, hyperparameters, items)
    limits = {name: value for name in ("trials", "seconds") if (value := getattr(options, name)) is not None}
    if limits and not options.tune:
        raise InputError(f"--{next(iter(limits))} applies only to tuning: pass --tune")
    if options.min_rating is not None and train.ratings is not None and not (train.ratings >= options.min_rating).any():
        raise InputError(f"no rating reaches --min-rating {options.min_rating:g}, so no interaction is positive")
    if options.tune:
        with rf.show_progress("tuning"):
            tuned = rf.tune(model, *split_events(train), min_rating=options.min_rating, items=items, **limits)
        print_message(repr(tuned))
        model = tuned.model
    start = time.perf_counter()
    with rf.show_progress("fitting"):
        model.fit(train, items=items)
    print_message(f"fitted {model!r} in {time.perf_counter() - start:.2f} s")
    return model


def create_model(name: str, hyperparameters: dict[str, Any], items: rf.ItemFeatures | None) -> rf.Model[Any]:
    """Return an unfitted model with `hyperparameters`, given its command-line `name`."""
    valid_names = [
        parameter
        for parameter in inspect.signature(MODELS[name].cls).parameters
        if parameter not in ("features", "members")
    ]
    if unknown := hyperparameters.keys() - valid_names:
        raise InputError(f"{name} has no hyperparameter {min(unknown)!r}; available: {', '.join(valid_names)}")
    return MODELS[name].create_model(items, **hyperparameters)


def parse_model_names(text: str) -> list[str]:
    """Parse comma-separated model names."""
    return [parse_model_name(name.strip()) for name in text.split(",")]


def parse_assignment(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE, where VALUE is a number, true, false, null or a string."""
    name, separator, value = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, _parse_literal(value)


def _parse_literal(text: str) -> Any:
    try:
        return json.loads({"none": "null", "inf": "Infinity"}.get(text.lower(), text.lower()))
    except ValueError:
        return text


def parse_model_name(text: str) -> str:
    """Return the registry name that matches `text`, ignoring case, hyphens and underscores."""
    name = _MODEL_ALIASES.get(text.lower().replace("-", "").replace("_", ""))
    if name is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(MODELS)}")
    return name
