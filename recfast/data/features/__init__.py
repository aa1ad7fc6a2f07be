"""Item features: the table, its column encoders and its groups."""
