from recfast.runtime.validation import Array

def get_signature(capsule: object) -> str:
    """Return the C signature that Cython stores as the name of an exported function's capsule."""

def mirror_tile(matrix: Array, top: int, bottom: int, left: int, right: int) -> None:
    """Copy the entries of `matrix[top:bottom, left:right]` above the diagonal to their transposed positions."""

class Routines:
    def __init__(self, capsules: dict[str, object], is_ilp64: bool) -> None: ...
    def gemm(self, out: Array, left: Array, right: Array, alpha: float, beta: float) -> None:
        """out = alpha left right + beta out."""

    def syrk(self, out: Array, rows: Array, alpha: float) -> None:
        """out += alpha rows rows', in the upper triangle."""

    def trmm(self, rows: Array, factor: Array, transpose: bool, alpha: float) -> None:
        """rows = alpha rows U, or alpha rows U' if `transpose`, where U is the upper triangle of `factor`."""

    def potrf(self, matrix: Array) -> bool:
        """Replace the upper triangle by U, where matrix = U'U. Return whether `matrix` is positive definite."""

    def lauum(self, factor: Array) -> None:
        """Replace the upper triangle U by that of U U'."""

    def trtri(self, factor: Array) -> bool:
        """Replace the upper triangle U by U^-1. Return whether U is invertible."""

    def syevd(self, matrix: Array, values: Array, workspace: Array, integer_workspace: Array) -> bool:
        """Replace a float64 `matrix` by its eigenvectors, as rows, by ascending value. Return whether it converged."""
