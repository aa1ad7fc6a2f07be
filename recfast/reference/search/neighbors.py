"""Nearest neighbors: compare every pair of rows, then sort."""

from typing import Any

from recfast.reference.linalg.vectors import Vector, compute_dot_product, to_row_vectors


def find_neighbors(rows: Any, sizes: Any, queries: Any, self_rows: Any, normalizer: Any, k: int) -> list[Vector]:
    """Compute `NeighborIndex.find_neighbors`, with `rows` given as a SciPy matrix."""
    neighbors = []
    for index, query in enumerate(to_row_vectors(queries)):
        similarities = {
            other: overlap
            / (normalizer.scales[index] * sizes[other] + normalizer.shifts[index] + normalizer.overlap * overlap)
            for other, row in enumerate(to_row_vectors(rows))
            if other != self_rows[index] and (overlap := compute_dot_product(query, row)) > 0
        }
        best = sorted(similarities.items(), key=lambda entry: -entry[1])[:k]
        neighbors.append({other: min(value, normalizer.max_similarity or value) for other, value in sorted(best)})
    return neighbors


def compute_dot_products(rows: Any, queries: Any) -> list[list[float]]:
    """Compute `kernels.search.neighbors.compute_dot_products`, with `rows` given as a SciPy matrix."""
    return [[compute_dot_product(query, row) for row in to_row_vectors(rows)] for query in to_row_vectors(queries)]


def average_residuals(
    neighbor_rows: Any, residual_rows: Any, neighbors: Any, residuals: Any, damping: float
) -> list[float]:
    """Compute `kernels.search.neighbors.average_residuals`, one pair at a time."""
    neighbor_vectors, residual_vectors, averages = (
        [*to_row_vectors(neighbors), {}],
        [*to_row_vectors(residuals), {}],
        [],
    )
    for neighbor_row, residual_row in zip(neighbor_rows, residual_rows, strict=True):
        weight = sum(
            similarity
            for column, similarity in neighbor_vectors[neighbor_row].items()
            if column in residual_vectors[residual_row]
        )
        averages.append(
            compute_dot_product(neighbor_vectors[neighbor_row], residual_vectors[residual_row]) / (weight + damping)
            if weight
            else 0.0
        )
    return averages
