"""Kernels for quantized models.

Products of bytes are built up from dot.py, through byte_panel.py and byte_product.py, to layers.py.
operators.py and qdq.py say which nodes are such layers. For int4 weights, start at block_layers.py.
"""
