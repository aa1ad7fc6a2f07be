"""Time every public operation, through each interface, on 100 to 10M events, against its fastest peer."""

from collections.abc import Iterator

from bench.matrix import arrays, commands, data, drawn, models
from bench.matrix.cases import Cell


def iter_cells(scale: float, seed: int) -> Iterator[Cell]:
    """Yield all cells at `scale`, first those whose shapes are drawn from `seed`. A cell builds its inputs lazily."""
    yield from drawn.iter_cells(scale, seed)
    for module in (arrays, data, models, commands):
        yield from module.iter_cells(scale)
