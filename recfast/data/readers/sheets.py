"""Workbooks, read by calamine. A sheet is laid out like delimited text, and its numbers and dates have types."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from recfast.data.columns import ColumnRequest
from recfast.data.readers.header import MAX_HEADER_SEARCH_ROWS, Row, find_header
from recfast.data.readers.source import MAX_LINE_LENGTH, Batch, FileOptions, Source
from recfast.data.table import Location, build_chunk
from recfast.errors import Argument, InputError, LimitError, import_optional

NONEMPTY_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,7})"[^>/]*>')
MAX_EMPTY_CELLS = 20_000_000  # calamine allocates the bounding box of a sheet's cells, and aborts if it cannot


class Sheet(Source):
    """One sheet's rows."""

    line_label = "row"

    def __init__(
        self, file: str, name: str, rows: list[list[Any]], options: FileOptions, request: ColumnRequest
    ) -> None:
        self.name, self._file = f"{file}, sheet {name!r}", file
        nonempty_rows = [
            (line, row) for line, row in enumerate(rows, 1) if any(cell != "" and str(cell).strip() for cell in row)
        ]
        # A table may follow empty columns, which `names` does not include.
        first_column = min(
            (next(index for index, cell in enumerate(row) if cell != "") for _, row in nonempty_rows), default=0
        )
        # With ";" as its separator, a text cell such as 1.200 is reported as ambiguous.
        candidates = [
            Row(line, [str(_convert_cell(cell)).strip() for cell in row[first_column:]], ";")
            for line, row in nonempty_rows[:MAX_HEADER_SEARCH_ROWS]
        ]
        first_line = find_header(self, candidates, options, request)
        self._rows = [
            (line, row) for line, row in nonempty_rows if line >= first_line and row[first_column:] != self.header
        ]
        self._first_column = first_column

    def read_batches(self, indices: list[int], threads: int | None) -> Iterator[Batch]:
        """Yield the whole sheet."""
        cells = {index: [_convert_cell(row[self._first_column + index]) for _, row in self._rows] for index in indices}
        chunks = {index: [build_chunk(column_cells)] for index, column_cells in cells.items()}
        yield Batch(chunks, np.array([line for line, _ in self._rows]))

    def locate_line(self, line: int) -> Location:
        """Return the location of a row, from 1."""
        return super().locate_line(line)._replace(file=self._file)


def open_sheet(file: IO[bytes], name: str, options: FileOptions, request: ColumnRequest) -> Sheet:
    """Return the sheet `options.sheet`, or else the only sheet that has the columns of `request`."""
    matching_sheets, failures = {}, []
    for sheet_name, rows in _read_sheets(file, name, options.sheet):
        try:
            matching_sheets[sheet_name] = Sheet(name, sheet_name, rows, options, request)
        except InputError as error:
            failures.append((len(rows), error))
    if len(matching_sheets) > 1:
        hint = t"pass {Argument('sheet')}"
        raise InputError(f"{name} has the sheets {', '.join(map(repr, matching_sheets))}", file=name, hint=hint)
    if not matching_sheets:
        raise max(failures, key=lambda failure: failure[0])[1]
    return next(iter(matching_sheets.values()))


def _read_sheets(file: IO[bytes], name: str, sheet: str | int | None) -> Iterator[tuple[str, list[list[Any]]]]:
    calamine = import_optional("python_calamine", "python-calamine", "reading spreadsheets")
    _check_extents(file, name)
    file.seek(0)
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(file)
        names: list[str] = workbook.sheet_names
        if isinstance(sheet, int) and 0 <= sheet < len(names):
            sheet = names[sheet]
        if sheet is not None and sheet not in names:
            message = f"{name} has no sheet {sheet!r}; its sheets are {', '.join(map(repr, names))}"
            raise InputError(message, parameter="sheet", value=sheet, file=name)
        for sheet_name in names if sheet is None else [sheet]:
            content = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
            rows = content.to_python(skip_empty_area=False)
            with contextlib.suppress(calamine.MergedCellsNotSupported):
                for (top, left), (bottom, _) in content.merged_cell_ranges:
                    for row in rows[top + 1 : bottom + 1] if rows and left < len(rows[0]) else ():
                        row[left] = rows[top][left]
            yield str(sheet_name), rows
    except calamine.CalamineError as error:
        raise InputError(
            f"{name} is not a readable spreadsheet ({error})",
            file=name,
            hint="if it is a zip archive, extract it first",
        ) from None


def _check_extents(file: IO[bytes], name: str) -> None:
    # calamine reports a corrupt archive.
    with contextlib.suppress(zipfile.BadZipFile, zlib.error), zipfile.ZipFile(file) as archive:
        for member in (member for member in archive.namelist() if "worksheets/" in member):
            n_cells, last_row, letters = 0, 0, {b"A"}
            with archive.open(member) as xml:
                for block in iter(lambda: xml.read(MAX_LINE_LENGTH), b""):
                    if cells := NONEMPTY_CELL.findall(block):
                        n_cells, last_row = n_cells + len(cells), max(last_row, int(cells[-1][1]))
                        letters.update(column for column, _ in cells)
            last_column = max(letters, key=lambda column: (len(column), column))
            width = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(last_column)))
            if width * last_row - 10 * n_cells > MAX_EMPTY_CELLS:
                extent = f"{last_column.decode()}{last_row}"
                message = f"{name} has a sheet with only {n_cells:,} cells, but its extent is {extent}"
                raise LimitError(message, file=name, line=last_row, hint="delete the cells outside the table")


def _convert_cell(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer():
        # A spreadsheet keeps 15 digits. Exponent notation marks a longer id as rounded.
        return int(cell) if abs(cell) < 1e15 else f"{cell:.16e}"
    return cell
