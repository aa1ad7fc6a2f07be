"""Formatting an error with the options of the running command."""

import argparse
import ast
import inspect
import shlex
from collections.abc import Mapping
from typing import Any

from recfast.cli.options.models import MODELS, parse_model_name
from recfast.cli.options.readers import EVENT_OPTIONS, ID_OPTIONS, ITEM_OPTIONS, OPTIONAL_ROLES, ReaderOptions
from recfast.cli.options.values import format_value
from recfast.errors import Argument, RecfastError

DEST_ALIASES = {"path": "movielens", "model": "models"}
SPLIT_NAMES = {"by_time": "time", "leave_last_out": "last", "at_random": "random"}
FIT_PARAMETERS = ("model", "half_life", "repeats", "items", *ITEM_OPTIONS.content_specs)
"""Their options do not apply to a saved model, even where the command has them."""


def format_error(
    error: RecfastError, options: argparse.Namespace, parsers: Mapping[str, argparse.ArgumentParser]
) -> str:
    """Return the message of `error`. If it names parameters that the command cannot set, name a command that can."""
    reader: ReaderOptions | None = getattr(error, "reader_options", None)
    is_saved = getattr(options, "saved", None) is not None
    unavailable: dict[str, Argument] = {}

    def format_argument(argument: Argument) -> str:
        model_name = None if is_saved else getattr(options, "model", None)
        is_fixed = is_saved and reader is None and argument.name in FIT_PARAMETERS
        if not is_fixed and (option := format_option(argument, parsers[options.command], reader, model_name)):
            return option
        if error.hint is None or str(argument) in error.hint:  # otherwise the hint has other advice
            unavailable[argument.name] = argument
        return argument.name if argument.value is ... else str(argument)

    message = error.format_message(format_argument)
    if not unavailable:
        return message
    suffix = f"recfast {options.command}{' MODEL' * is_saved} has no option for {' or '.join(unavailable)}"
    command = "fit" if is_saved else "evaluate"
    if options.command != "demo":
        alternatives = [
            format_option(parameter, parsers[command], reader, "NAME", True) for parameter in unavailable.values()
        ]
        if any(alternatives):
            suffix += f": run recfast {command} with {' and '.join(filter(None, alternatives))}"
    return f"{message} ({suffix})"


def format_option(
    argument: Argument,
    parser: argparse.ArgumentParser,
    reader: ReaderOptions | None = None,
    model_name: str | None = None,
    with_metavar: bool = False,
) -> str | None:
    """Return `argument` as it is typed in a shell, or None if `parser` has no option for it.

    Args:
        argument: A parameter, with or without a value.
        parser: The parser of one command.
        reader: The options of the reader that raised the error, if one did.
        model_name: The model that is being fitted. Without one, `--set` is not offered.
        with_metavar: Whether to show a placeholder for a missing value.
    """
    name, value = argument
    if name.endswith("']"):  # an entry of a mapping, such as max_per['family']
        name, _, key = name[:-1].partition("[")
        value = {ast.literal_eval(key): "N"}
    actions = {action.dest: action for action in parser._actions if action.option_strings}
    action = next((actions[dest] for dest in _list_dests(name, reader) if dest in actions), None)
    if action is None:
        return _format_set_option(name, value, model_name) if model_name else None
    flag = action.option_strings[-1]
    if value is False and name in OPTIONAL_ROLES:
        return f"--without {name.replace('_', '-')}"
    if action.nargs == 0:
        return flag
    if value is ...:
        return f"{flag} {action.metavar}" if with_metavar and action.metavar else flag
    if name == "model":
        value = parse_model_name(value)
    elif name == "split":
        value = SPLIT_NAMES[value]
    text = format_value(value)
    return f"{flag}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"


def _list_dests(name: str, reader: ReaderOptions | None) -> list[str]:
    """List the `dest` of each option that could set the parameter `name`, in order of preference."""
    if reader is ID_OPTIONS and name in ("id", "user"):
        name = "column"
    if reader is not None:
        return [reader.get_dest(name), *([name] if name == "threads" else [])]
    dests = [EVENT_OPTIONS.get_dest(name), ITEM_OPTIONS.get_dest(name)]
    # `recommend --user` and `similar --item` take ids, not the columns that these parameters name.
    return dests if name in EVENT_OPTIONS.content_specs else [*dests, name, DEST_ALIASES.get(name, name)]


def _format_set_option(name: str, value: Any, model_name: str) -> str | None:
    """Return `--set NAME=VALUE`, after `--model` if `model_name` has no such hyperparameter."""
    signatures = {model: inspect.signature(entry.cls).parameters for model, entry in MODELS.items()}
    parameters_by_model = {model: parameters[name] for model, parameters in signatures.items() if name in parameters}
    if not parameters_by_model:
        return None
    # The default hybrid's members take no --set, and its graph filter is the first of MODELS.
    target_model = model_name if model_name in parameters_by_model else next(iter(parameters_by_model))
    if value is ...:
        value = (
            "N"
            if any(type_name in str(parameters_by_model[target_model].annotation) for type_name in ("int", "float"))
            else "VALUE"
        )
    option = f"--set {shlex.quote(f'{name}={format_value(value)}')}"
    if model_name == target_model:
        return option
    return f"--model {target_model if model_name in MODELS or len(parameters_by_model) == 1 else model_name} {option}"
