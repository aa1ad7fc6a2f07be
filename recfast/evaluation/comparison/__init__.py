"""`compare`: evaluation of several models on the same users."""
