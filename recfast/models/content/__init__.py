"""Models that score by item features."""
