"""The built-in provider: graphs made into plans of NumPy kernels."""
