"""`recfast fit`: fit a model on event files and save it."""

import argparse
from typing import Any

from recfast.cli import inputs
from recfast.cli.batches import digest_files, record_digests
from recfast.cli.options import models as model_options
from recfast.cli.output import check_model_destination, lock_model
from recfast.errors import InputError


def register_commands(commands: Any) -> None:
    """Add the command to the parser."""
    parser = commands.add_parser("fit", help="fit a model to events, and save it")
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    inputs.add_data_options(parser)
    model_options.add_model_options(parser)
    parser.set_defaults(run=run_fit)


def run_fit(options: argparse.Namespace) -> None:
    """Fit and save a model. A concurrent update waits for the lock, and applies to the new model."""
    check_model_destination(options.output, *inputs.list_input_paths(options))
    with lock_model(options.output):
        events, items = inputs.read_data(options)
        if not len(events):
            raise InputError("there are no events to fit")
        digests = [digests[-1] for _, digests in digest_files(options.data)]
        model = model_options.fit_model(options, events, items)
        record_digests(model, digests)
        model.save(options.output)
