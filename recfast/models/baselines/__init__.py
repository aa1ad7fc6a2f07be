"""Models that only count events."""
