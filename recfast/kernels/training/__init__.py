"""The inner loops of the factorization models."""
