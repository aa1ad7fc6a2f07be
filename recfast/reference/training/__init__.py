"""Reference implementations of `recfast.kernels.training`."""
