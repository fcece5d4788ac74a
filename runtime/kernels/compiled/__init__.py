"""Kernels that are generated as LLVM IR, for the cases in which time is spent.

`jit/` is the language that they are written in. Start at registry.py, and then read panel.py.
Importing this package loads nothing: `catalog` registers the kernels, and imports llvmlite.
"""
