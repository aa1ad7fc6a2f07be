"""Finding the header among the first rows of delimited text or of a sheet."""

from collections.abc import Iterable
from typing import NamedTuple

from recfast.data.columns import ALL_COLUMN_ALIASES, ENTITY_NOUNS, REQUIRED_ROLES, ColumnRequest, normalize_name
from recfast.data.readers.source import FileOptions, Source
from recfast.errors import Argument, InputError

MAX_HEADER_SEARCH_ROWS = 50  # nonempty rows


class Row(NamedTuple):
    """The trimmed cells of one line, split at one separator."""

    line: int
    cells: list[str]
    separator: str

    @property
    def n_nonempty(self) -> int:
        """The number of nonempty cells."""
        return sum(map(bool, self.cells))


def find_header(source: Source, candidates: Iterable[Row], options: FileOptions, request: ColumnRequest) -> int:
    """Set the source's header and separator, and return the line after the header.

    `candidates` are the first nonempty lines, split at each possible separator in descending order of cell count.
    """
    names, rows = options.names, []
    for row in candidates:
        rows.append(row)
        if names is not None and row.line > rows[0].line:
            break
        # A single cell such as "Book" is a title above a table, and an id within a list.
        is_single_noun = row.n_nonempty == 1 and normalize_name("".join(row.cells)) in ENTITY_NOUNS
        if names is None and not is_single_noun and _is_header(row, rows, request):
            source.header, source.separator = row.cells, row.separator
            return row.line + 1
    is_one_column = all(len(row.cells) == 1 for row in rows)
    if names is None:
        if rows and is_one_column and _is_header(rows[0], [], request):
            source.header, source.separator = rows[0].cells, rows[0].separator
            return rows[0].line + 1
        if not (request.is_id_list and is_one_column and not any(request.roles.values())):
            raise _build_missing_header_error(source, rows, request)
        names = ["id"]
    # With `names`, the first line is data, unless it matches as a header.
    source.header = list(names)
    first_rows = [row for row in rows if row.line == rows[0].line] or [Row(1, list(names), ",")]
    row = next((row for row in first_rows if len(row.cells) == len(names)), first_rows[0])
    if len(row.cells) != len(names):
        label, file, line = source.locate_line(row.line)
        raise InputError(
            t"{label}: {len(row.cells)} columns, but {Argument('names')} has {len(names)}", file=file, line=line
        )
    has_header_row = options.names is not None and _is_header(row, [], request)
    source.separator, source.is_headerless = row.separator, not has_header_row
    return row.line + has_header_row


def _is_header(row: Row, rows_above: list[Row], request: ColumnRequest) -> bool:
    try:
        indices = request.find_column_indices(row.cells, "")
    except InputError:
        return False
    # Below a row of at least equal width, "user" and "video" are data, unless every cell in the row is an alias.
    id_names = [
        row.cells[index] for role, index in indices.items() if role in REQUIRED_ROLES and index < len(row.cells)
    ]
    return not (
        any(above.line < row.line and above.n_nonempty >= row.n_nonempty > 1 for above in rows_above)
        and set(map(normalize_name, id_names)) <= set(ENTITY_NOUNS)
        and any(normalize_name(cell) not in ALL_COLUMN_ALIASES for cell in row.cells if cell)
    )


def _build_missing_header_error(source: Source, rows: list[Row], request: ColumnRequest) -> InputError:
    """Build the error for the first full-width row. A pandas index leaves one cell of the header empty."""
    max_width = max((row.n_nonempty for row in rows), default=0)
    for row in rows:
        if row.n_nonempty >= max(max_width - 1, min(max_width, 2)):
            try:
                request.find_column_indices(row.cells, source.name)
            except InputError as error:
                note = t" (a file without a header needs {Argument('names')})"
                return error.with_context(note=note, line=row.line)
    return InputError(f"{source.name} {'has no header' if rows else 'is empty'}", file=source.name)
