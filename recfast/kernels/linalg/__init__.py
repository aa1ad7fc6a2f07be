"""Matrix types, norms, and dense and sparse products."""
