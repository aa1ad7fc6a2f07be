"""Delimited text. pyarrow parses blocks of complete records as strings, in parallel, with no type inference."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from recfast.data.arrow import to_arrow, to_numpy, to_text
from recfast.data.columns import ColumnRequest
from recfast.data.readers.header import MAX_HEADER_SEARCH_ROWS, Row, find_header
from recfast.data.readers.source import MAX_LINE_LENGTH, Batch, FileOptions, Source, count_lines
from recfast.data.table import Chunk
from recfast.data.writers import ESCAPED_FORMULA
from recfast.errors import Argument, InputError, LimitError, Message, import_optional
from recfast.kernels._native import quotes
from recfast.kernels.digits import parse_integers
from recfast.runtime.parallel import run_tasks
from recfast.runtime.resources import default_threads
from recfast.runtime.validation import Array

arrow, csv, compute = (
    import_optional(f"pyarrow{name}", "pyarrow", "reading files") for name in ("", ".csv", ".compute")
)

SEPARATORS = ("\t", "::", ";", ",", "|")
PLACEHOLDER_SEPARATOR = "\x1f"
PADDING = " \t\u00a0\ufeff"
MAX_COLUMNS = 20_000
BLOCKS_PER_THREAD = 4
LITERAL_QUOTES_HINT = t"pass {Argument('quotes', False)} if quotes are plain text"


class _ParsedBlock(NamedTuple):
    """The complete records at the start of a block, with line numbers from 0; or the first error among them."""

    batch: Batch
    n_lines: int
    remainder: bytes
    error: tuple[int, str, Message | None] | None = None


class DelimitedFile(Source):
    """A file of delimited text."""

    separator: str

    def __init__(self, name: str, blocks: Iterator[bytes], options: FileOptions, request: ColumnRequest) -> None:
        self.name, self._options = name, options
        self._escape = None if options.escape == '"' else options.escape
        first_block = next(blocks, b"")
        lines = ((number, line) for number, line in enumerate(io.BytesIO(first_block), 1) if line.strip())
        first_lines = list(itertools.islice(lines, MAX_HEADER_SEARCH_ROWS))
        if first_lines and b"\0" in first_lines[0][1]:
            hint = t"pass {Argument('encoding')}, such as 'utf-16-le'"
            raise InputError(f"{name} is not {options.encoding} text", file=name, hint=hint)
        candidates = (row for number, line in first_lines for row in self._split_line(number, line))
        self._first_line = find_header(self, candidates, options, request)
        n_skipped_lines = self._first_line - 1
        after_header = first_block.split(b"\n", n_skipped_lines)[n_skipped_lines:]
        self._blocks = itertools.chain(filter(None, after_header), blocks)

    def read_batches(self, indices: list[int], threads: int | None) -> Iterator[Batch]:
        """Parse blocks in parallel, assuming that each starts a record. Reparse any that follows a partial record."""
        line, remainder = self._first_line, b""
        n_blocks = BLOCKS_PER_THREAD * (threads or default_threads())

        def read_ahead() -> list[bytes]:
            return list(itertools.islice(self._blocks, n_blocks))

        def run_task(index: int) -> Any:
            return self._parse_block(blocks[index - 1], indices) if index else read_ahead()

        next_blocks = read_ahead()
        while blocks := next_blocks:
            next_blocks, *parsed = run_tasks(run_task, 1 + len(blocks), threads if len(blocks) > 1 else 1)
            for block, parsed_block in zip(blocks, parsed, strict=True):
                if remainder:
                    parsed_block = self._parse_block(remainder + block, indices)
                (chunks, lines), n_lines, remainder, error = parsed_block
                if error:
                    raise self._build_error(line + error[0], *error[1:])
                yield Batch(chunks, range(line, line + len(lines)) if isinstance(lines, range) else line + lines)
                line += n_lines
                if len(remainder) > MAX_LINE_LENGTH:
                    raise self._build_error(line, "a quote is not closed within 16 MB", LITERAL_QUOTES_HINT)
        if remainder:
            raise self._build_error(line, "a quote is not closed", self._build_quote_hint(remainder))

    def _build_error(self, line: int, problem: str, hint: Message | None) -> InputError:
        return InputError(f"{self.locate_line(line).label}: {problem}", file=self.name, line=line, hint=hint)

    def _split_line(self, number: int, line: bytes) -> list[Row]:
        separators = [self._options.sep] if self._options.sep else [sep for sep in SEPARATORS if sep.encode() in line]
        rows = []
        for separator in separators or [","]:
            if line.count(separator.encode()) >= MAX_COLUMNS:
                message = f"{self.locate_line(number).label}: a file may have up to {MAX_COLUMNS:,} columns"
                raise LimitError(message, file=self.name, line=number)
            is_quoted = self._is_quoted(separator) and self._find_record_end(line, separator)[0] > 0
            cells = [column[0].as_py() for column in self._parse_csv(line, separator, is_quoted).columns]
            rows.append(Row(number, [re.sub(r'^"(.*)"$', r"\1", cell.strip()) for cell in cells], separator))
        return sorted(rows, key=lambda row: -len(row.cells))

    def _parse_csv(
        self, block: bytes, separator: str, is_quoted: bool, n_columns: int = 0, on_invalid_row: Any = None
    ) -> Any:
        block, delimiter = _replace_separator(block, separator)
        if self._escape == "\\":  # preserve \N, the null marker of database exports
            block = re.sub(rb"(?m)(^|%b)\\N(?=$|%b)" % ((re.escape(delimiter.encode()),) * 2), rb"\1\\\\N", block)
        table = csv.read_csv(
            arrow.BufferReader(b"\xef\xbb\xbf" + block if block.startswith(b"\xef\xbb\xbf") else block),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 4,
                column_names=list(map(str, range(n_columns))),
                autogenerate_column_names=not n_columns,
            ),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if is_quoted else False,
                escape_char=self._escape or False,
                newlines_in_values=is_quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_invalid_row,
            ),
            csv.ConvertOptions(default_column_type=arrow.string(), check_utf8=False),
        )
        if delimiter != separator and is_quoted and b'"' in block:
            restored = [compute.replace_substring(column, PLACEHOLDER_SEPARATOR, separator) for column in table.columns]
            return arrow.table(restored, table.column_names)
        return table

    def _is_quoted(self, separator: str) -> bool:
        return self._options.quotes and separator != "::"

    def _parse_block(self, block: bytes, indices: list[int]) -> _ParsedBlock:
        has_quotes, invalid_rows = self._is_quoted(self.separator) and b'"' in block, []
        end, is_malformed = self._find_record_end(block, self.separator) if has_quotes else (len(block), False)
        block, remainder = block[:end], block[end:]
        n_columns, empty = len(self.header), Batch({}, range(0))
        n_lines = count_lines(block)
        error = (n_lines, "text follows a closing quote", self._build_quote_hint(remainder)) if is_malformed else None
        if not block:
            return _ParsedBlock(empty, 0, remainder, error)

        def skip_row(row: Any) -> str:
            invalid_rows.append(row)
            return "skip"

        table = self._parse_csv(block, self.separator, has_quotes, n_columns, skip_row)
        columns = [column.combine_chunks() if column.num_chunks != 1 else column.chunk(0) for column in table.columns]
        lines: Any = range(len(table))
        if n_lines != len(table):  # some rows were skipped, or have several lines
            is_valid = np.ones(len(table) + len(invalid_rows), np.bool_)
            is_valid[[row.number - 1 for row in invalid_rows]] = False
            line_counts = np.ones(len(is_valid), np.int64)
            line_counts[is_valid] += sum(to_numpy(compute.count_substring(column, "\n")) for column in columns)
            starts = line_counts.cumsum() - line_counts
            for row in invalid_rows:
                if row.text.strip(PADDING + "".join(SEPARATORS) + PLACEHOLDER_SEPARATOR + self.separator):
                    column_count = f"{row.actual_columns} column{'s' * (row.actual_columns != 1)}"
                    problem = f"{column_count} where {n_columns} are expected, with {self.separator!r} between them"
                    hint = self._build_quote_hint(row.text.encode()) if '"' in row.text and has_quotes else None
                    return _ParsedBlock(empty, 0, b"", (int(starts[row.number - 1]), problem, hint))
            lines, multiline_rows = starts[is_valid], np.flatnonzero(line_counts[is_valid] > 1)
            cells = zip(*(column.take(to_arrow(multiline_rows)).to_pylist() for column in columns), strict=True)
            for row, row_cells in zip(multiline_rows, cells, strict=True) if self._options.escape is None else ():
                if _spans_multiple_records(row_cells, self.separator):
                    hint = t"{LITERAL_QUOTES_HINT}, or {Argument('escape', '"')} if those lines are one cell"
                    return _ParsedBlock(empty, 0, b"", (int(lines[row]), "a quoted cell spans several rows", hint))
        if len(ignored_rows := self._find_ignored_rows(columns, indices)):
            kept = np.delete(np.arange(len(table)), ignored_rows)
            columns, lines = [column.take(to_arrow(kept)) for column in columns], np.asarray(lines)[kept]
        chunks = {index: [self._to_chunk(columns[index], block, has_quotes)] for index in indices}
        return _ParsedBlock(Batch(chunks, lines), n_lines, remainder, error)

    def _find_record_end(self, block: bytes, separator: str) -> tuple[int, bool]:
        """Return the end of the last complete record, and whether text follows a closing quote.

        pyarrow would accept such text, and an unclosed quote.
        """
        replaced, delimiter = _replace_separator(block, separator)
        end, is_malformed = quotes.find_record_end(replaced, ord(delimiter), ord(self._escape) if self._escape else -1)
        if delimiter != separator:
            end += replaced.count(PLACEHOLDER_SEPARATOR.encode(), 0, end) * (len(separator.encode()) - 1)
        return end, is_malformed

    def _build_quote_hint(self, record: bytes) -> Message:
        if b'\\"' in record.partition(b"\n")[0] and self._options.escape is None:
            return t"pass {Argument('escape', '\\')} if a backslash escapes quotes"
        return t'inside quotes, write " as "", or {LITERAL_QUOTES_HINT}'

    def _find_ignored_rows(self, columns: list[Any], indices: list[int]) -> Array:
        """Return the empty rows, and the repeated headers of concatenated files. The id column is a prefilter."""

        def has_value(column: Any, values: list[str]) -> Array:
            return to_numpy(compute.is_in(compute.utf8_trim(column, PADDING), to_arrow(values).cast(arrow.string())))

        offsets, text = to_text(columns[indices[0]])
        is_candidate, last_bytes = offsets[1:] == offsets[:-1], {character.encode()[-1] for character in PADDING}
        if len(text):  # a candidate cell ends with padding or with the column name
            is_last_byte = np.zeros(256, np.bool_)
            is_last_byte[[*last_bytes, *self.header[indices[0]].encode()[-1:]]] = True
            is_candidate |= is_last_byte.take(text.take(offsets[1:] - 1, mode="clip"))
        if not len(rows := np.flatnonzero(is_candidate)):
            return rows
        rows = rows[has_value(columns[indices[0]].take(to_arrow(rows)), ["", self.header[indices[0]]])]
        cells = [column.take(to_arrow(rows)) for column in columns]
        is_empty = np.all([has_value(column, [""]) for column in cells], axis=0)
        is_header = np.all([has_value(column, [name]) for column, name in zip(cells, self.header, strict=True)], axis=0)
        ignored_rows: Array = rows[is_empty | (is_header & (not self.is_headerless))]
        return ignored_rows

    def _to_chunk(self, column: Any, block: bytes, has_quotes: bool) -> Chunk:
        if (integers := parse_integers(*(text := to_text(column)))) is not None:
            return integers
        if has_quotes and (text.data == ord('"')).any():  # pyarrow ignores a quote that follows spaces
            column = compute.replace_substring_regex(column, '^ +"(.*)" *$', r"\1")
        if self._options.escape_formulas and b"'" in block:
            column = compute.replace_substring_regex(column, ESCAPED_FORMULA, r"\1")
        return to_text(column)


def _replace_separator(block: bytes, separator: str) -> tuple[bytes, str]:
    """Return `block` and its separator, replacing a multi-byte `separator`, which pyarrow does not support."""
    if len(separator.encode()) == 1:
        return block, separator
    return block.replace(separator.encode(), PLACEHOLDER_SEPARATOR.encode()), PLACEHOLDER_SEPARATOR


def _spans_multiple_records(cells: tuple[str, ...], separator: str) -> bool:
    """Return whether `cells` parse as several consistent rows if the quotes of the multi-line cell are literal."""
    index = next(index for index, cell in enumerate(cells) if "\n" in cell)
    first, *middle, last = (line.split(separator) for line in cells[index].split("\n"))
    rows = [[*cells[:index], *first], *(row for row in middle if any(row)), [*last, *cells[index + 1 :]]]
    if any(len(row) != len(cells) for row in rows):
        return False
    columns = [column for column_index, column in enumerate(zip(*rows, strict=True)) if column_index != index]
    return all(len({(cell.isdigit(), cell[0] == " ") for cell in column if cell}) <= 1 for column in columns)
