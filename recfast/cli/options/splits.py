"""The train/test split and its options."""

import argparse

import recfast as rf
from recfast.cli.output import print_message
from recfast.errors import InputError
from recfast.evaluation.comparison.baselines import compute_training_period


def add_split_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for the train/test split."""
    parser.add_argument("--split", choices=("time", "last", "random"), help="default: by time, if there are timestamps")
    parser.add_argument("--test-fraction", type=float, metavar="FRACTION", help="default: 0.2")


def split_events(
    events: rf.Interactions, method: str | None = None, fraction: float | None = None
) -> tuple[rf.Interactions, rf.Interactions]:
    """Split `events` into (train, test) by `method`, with `fraction` as the test fraction."""
    method = method or ("time" if compute_training_period(events) else "random")
    if method == "last":
        if fraction is not None:
            raise InputError("--split last holds out one event for each user: omit --test-fraction")
        train, test = rf.split.leave_last_out(events)
    else:
        train, test = (rf.split.by_time if method == "time" else rf.split.at_random)(
            events, 0.2 if fraction is None else fraction
        )
    held_out = {"time": "the latest", "last": "each user's last", "random": "at random"}[method]
    print_message(f"held out {len(test):,} of {len(events):,} events: {held_out}")
    return train, test
