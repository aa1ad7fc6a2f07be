"""From a fitted state to recommendations: queries, constraints, the pipeline and its results."""
