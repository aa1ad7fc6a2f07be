"""Exact top-K search: item layouts, filters, retrieval and re-ranking."""
