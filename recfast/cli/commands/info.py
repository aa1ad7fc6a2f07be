"""`recfast info`: describe a saved model or the installation."""

import argparse
from pathlib import Path
from typing import Any

import recfast as rf
from recfast.cli.inputs import add_load_options, load_model
from recfast.evaluation.reporting.tables import replace_control_characters
from recfast.models.requests import get_fitted_model


def register_commands(commands: Any) -> None:
    """Add the command to the parser."""
    parser = commands.add_parser("info", help="verify and describe a saved model, or describe this installation")
    parser.add_argument("saved", nargs="?", metavar="MODEL")
    add_load_options(parser)
    parser.set_defaults(run=run_info)


def run_info(options: argparse.Namespace) -> None:
    """Print one property per line."""
    properties: dict[str, object] = {
        "recfast": rf.__version__,
        "SIMD level": rf.simd_level(),
        "threads": rf.default_threads(),
    }
    if options.saved is not None:
        model = load_model(options.saved, options)
        data, items = get_fitted_model(model).data, model.items
        properties = {
            "model": type(model).__name__,
            "settings": ", ".join(f"{name}={value!r}" for name, value in model.settings.items() if name != "threads"),
            "users": _describe_ids(model.users),
            "items": _describe_ids(model.catalogue),
            "removed": f"{len(get_fitted_model(model).removed_items or ()):,} items",
            "pairs": f"{data.matrix.size:,}, {'with' if data.user_items.is_rated else 'without'} ratings",
            "titles": "yes" if items and items.titles else "no",
            "groups": ", ".join(items.groups) if items and items.groups else "none",
            "file": f"{Path(options.saved).stat().st_size:,} bytes; its checksums match",
        }
    for name, description in properties.items():
        print(replace_control_characters(f"{name:12}{description}"))


def _describe_ids(ids: rf.Ids) -> str:
    return f"{len(ids):,}, such as {ids[0]!r}" if len(ids) else "none"
