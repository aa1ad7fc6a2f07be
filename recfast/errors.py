"""The exceptions that recfast raises. Each also subclasses the matching built-in exception."""

import importlib
from collections.abc import Callable
from string.templatelib import Template
from types import ModuleType
from typing import Any, NamedTuple, Self

type Message = str | Template
"""A string, or a t-string whose `Argument` values are formatted per interface (Python or command line)."""


class Argument(NamedTuple):
    """A parameter that a message names, with or without a value."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        if self.value is ...:
            return f"{self.name}="
        return f"{self.name}={self.value.__name__ if isinstance(self.value, type) else repr(self.value)}"


class Parameter(Argument):
    """An `Argument` that is formatted as its bare name in Python, without `=`."""

    def __str__(self) -> str:
        return self.name


class Alternative(Argument):
    """The class or function `value`, which the command line selects with the option `name`."""

    def __str__(self) -> str:
        return str(self.value)


class RecfastError(Exception):
    """The base class of all recfast errors. Each field is None where it does not apply.

    Attributes:
        parameter: The parameter, or the role of the column, that the error is about.
        value: The value that was rejected.
        file: The name of the file.
        line: The line in that file, from 1; in Parquet, a workbook or a JSON array, the row.
        hint: The suggested fix.
    """

    def __init__(
        self,
        message: Message = "",
        *,
        parameter: str | None = None,
        value: Any = None,
        file: str | None = None,
        line: int | None = None,
        hint: Message | None = None,
    ) -> None:
        hint_parts = () if hint is None else _split_message(hint)
        self._parts = (*_split_message(message), *((": ", *hint_parts) if hint_parts else ()))
        argument_names = (part.name for part in self._parts if isinstance(part, Argument))
        self.parameter, self.value, self.file, self.line = parameter or next(argument_names, None), value, file, line
        self.hint = "".join(map(str, hint_parts)) or None
        super().__init__(self.format_message())

    def with_context(self, prefix: str = "", note: Message = "", **fields: Any) -> Self:
        """Prepend `prefix` and append `note` to the message, set the attributes in `fields`, and return `self`."""
        self._parts = (prefix, *self._parts, *_split_message(note))
        self.args = (self.format_message(),)
        vars(self).update(fields)
        return self

    def format_message(self, format_argument: Callable[[Argument], str] = str) -> str:
        """Return the message and the hint, with each `Argument` formatted by `format_argument`."""
        return "".join(format_argument(part) if isinstance(part, Argument) else part for part in self._parts)


def _split_message(message: Message) -> tuple[str | Argument, ...]:
    if not isinstance(message, Template):
        return (str(message),)
    parts: list[str | Argument] = []
    for part in message:
        if isinstance(part, str):
            parts.append(part)
        elif isinstance(part.value, Template):
            parts += _split_message(part.value)
        elif isinstance(part.value, Argument):
            parts.append(part.value)
        else:
            parts.append(format(repr(part.value) if part.conversion == "r" else part.value, part.format_spec))
    return tuple(parts)


class InputError(RecfastError, ValueError):
    """An argument, or a value in the data, is invalid."""


class InputTypeError(RecfastError, TypeError):
    """An argument or an id has the wrong type."""


class UnknownIdError(RecfastError, KeyError):
    """A user or item id is unknown."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would put the message in quotes


class ColdStartError(UnknownIdError):
    """The model cannot score a user or an item, and `cold="error"` was passed."""


class NotFittedError(RecfastError, RuntimeError):
    """The model was used before `fit`."""


class UnsupportedError(RecfastError, NotImplementedError):
    """The model does not support the requested operation."""


class DivergenceError(RecfastError, FloatingPointError):
    """Training diverged: the learning rate is too high for the data."""


class LimitError(RecfastError, MemoryError):
    """The input exceeds a size limit or the available memory."""


class FileError(RecfastError, OSError):
    """A file could not be read or downloaded."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class MissingDependencyError(RecfastError, ImportError):
    """A required optional dependency is not installed."""


def import_optional(module: str, package: str, purpose: str) -> ModuleType:
    """Import `module`, or raise `MissingDependencyError` that names `purpose` and the `package` to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(f"{purpose} needs {package}: pip install {package}") from error
