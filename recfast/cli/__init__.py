"""The `recfast` command. Each command's module adds its subparser in `register_commands`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from recfast import __version__
from recfast.cli.commands import compare, demo, edit, evaluate, fit, info, recommend
from recfast.cli.messages import format_error
from recfast.cli.output import print_message
from recfast.errors import RecfastError
from recfast.runtime.temporary import exit_on_sigterm

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)  # --item and --items differ

    def error(self, message: str) -> NoReturn:
        print_message(f"{self.prog}: {message} (see {self.prog} --help)")
        self.exit(EXIT_USAGE)


def build_parsers() -> tuple[argparse.ArgumentParser, dict[str, Any]]:
    """Return the main parser, and the subparsers by command name."""
    parser = _Parser(prog="recfast", description="Fit, serve and evaluate recommenders.")
    parser.add_argument("--version", action="version", version=f"recfast {__version__}")
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    for module in (fit, edit, recommend, evaluate, compare, info, demo):
        module.register_commands(commands)
    for command in commands.choices.values():
        command.add_argument("--threads", type=int, metavar="N", help="thread count; default: all available cores")
    return parser, commands.choices


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    parser, command_parsers = build_parsers()
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may not cover a title
    try:
        with exit_on_sigterm():
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the consumer closed the pipe
        _discard_output()
    except RecfastError as error:
        print_message(f"recfast: {format_error(error, options, command_parsers)}")
        return EXIT_FAILURE
    except (OSError, MemoryError) as error:
        print_message(f"recfast: {error or 'out of memory'}")
        _discard_output()
        return EXIT_FAILURE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return 0


def _discard_output() -> None:
    """Redirect stdout to the null device, so that the flush at interpreter exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
