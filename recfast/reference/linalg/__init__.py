"""Reference implementations of `recfast.kernels.linalg`."""
