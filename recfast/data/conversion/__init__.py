"""Parsing of ids, missing values, numbers and timestamps, shared by every source. It requires only NumPy."""
