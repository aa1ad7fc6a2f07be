"""Memory layouts of item vectors, each with the search kernels that read it."""
