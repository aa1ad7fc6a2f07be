"""The interface of file format adapters, and streaming of a file's text."""

import abc
import gzip
import io
import zlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recfast.data.table import Chunk, Location
from recfast.errors import Argument, FileError, InputError, InputTypeError, LimitError
from recfast.runtime.validation import Array

BLOCK_SIZE = 1 << 20  # characters
MAX_LINE_LENGTH = 16 << 20


@dataclass(frozen=True)
class FileOptions:
    """The file options of `read_interactions`, which documents them."""

    sep: str | None = None
    encoding: str = "utf-8"
    names: Sequence[str] | None = None
    quotes: bool = True
    sheet: str | int | None = None
    escape: str | None = None
    escape_formulas: bool = True

    def __post_init__(self) -> None:
        sep, escape = self.sep, self.escape
        if sep is not None and not (isinstance(sep, str) and 1 <= len(sep) <= 4 and set(sep).isdisjoint('"\r\n')):
            raise InputError(
                t"{Argument('sep', sep)} must be one to four characters, with no quote or newline", value=sep
            )
        if escape is not None and not (isinstance(escape, str) and len(escape) == 1 and " " < escape <= "~"):
            raise InputError(t"{Argument('escape', escape)} must be one printable ASCII character", value=escape)
        if isinstance(self.names, str):
            raise InputTypeError(
                f"names must be a list with one name per column, not {self.names!r}", parameter="names"
            )


class Batch(NamedTuple):
    """A batch of rows: the chunks of each column, by its index in the header, and the line number of each row."""

    chunks: dict[int, list[Chunk]]
    lines: range | Array


class Source(abc.ABC):
    """A file whose header has been read."""

    name: str
    header: list[str]
    separator: str | None = None
    """The field separator. It is set for delimited text and sheets, which do not declare column types."""
    is_headerless = False
    line_label = "line"

    @abc.abstractmethod
    def read_batches(self, indices: list[int], threads: int | None) -> Iterator[Batch]:
        """Read the columns at `indices`, of which the first holds ids."""

    def locate_line(self, line: int) -> Location:
        """Return the location of a line, or a row, from 1."""
        return Location(f"{self.name}, {self.line_label} {line}", self.name, line)


def read_blocks(file: io.BufferedReader, name: str, encoding: str) -> Generator[bytes]:
    """Yield blocks of complete lines of `file`, decompressed, as UTF-8 with normalized newlines."""
    stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    try:
        text = io.TextIOWrapper(stream, str(encoding), "surrogateescape")
    except LookupError:
        raise InputError(t"{Argument('encoding', encoding)} is not a known encoding", value=encoding) from None
    line, block = 1, ""
    try:
        while block := text.read(BLOCK_SIZE):
            if len(line_tail := text.readline(MAX_LINE_LENGTH)) == MAX_LINE_LENGTH:
                line += block.count("\n")
                raise LimitError(f"{name}, line {line}: the line exceeds the limit of 16 MB", file=name, line=line)
            block = (block.removeprefix("\ufeff") if line == 1 else block) + line_tail
            yield (encoded := (block if block.endswith("\n") else block + "\n").encode())
            line += count_lines(encoded)
    except UnicodeError as error:
        line += block.count("\n", 0, error.start) if isinstance(error, UnicodeEncodeError) else 0
        hint = t"pass {Argument('encoding')}, such as 'cp1252' or 'utf-16'"
        raise InputError(
            f"{name}, line {line}: the file is not {encoding} text", file=name, line=line, hint=hint
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"cannot read {name}: {error}", file=name) from None
    finally:
        text.detach()  # the caller closes the file


def count_lines(block: bytes) -> int:
    """Return the number of newlines, several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
