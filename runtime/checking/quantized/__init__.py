"""A quantized model against its float original: the error by layer, and noise told from faults."""
