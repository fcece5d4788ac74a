"""Kernels for quantized models.

Products of bytes are built up from dot.py, through byte_panel.py and byte_product.py, to layers.py.
operators.py and groups.py say which nodes are such layers.
For weights that are quantized in blocks, such as int4, start at block_format.py.
"""
