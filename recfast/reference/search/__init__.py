"""Reference implementations of `recfast.kernels.search`."""
