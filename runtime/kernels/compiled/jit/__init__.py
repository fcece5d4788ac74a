"""A small typed language over llvmlite's IR builder, and the means to run what it builds."""
