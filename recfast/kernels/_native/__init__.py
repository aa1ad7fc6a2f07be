"""The compiled modules: one directory per SIMD level and precision. The stubs here apply to all of them."""
