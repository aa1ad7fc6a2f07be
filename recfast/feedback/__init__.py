"""Training data: events aggregated per (user, item) pair, and how they are weighted."""
