"""NumPy operators, one module a family. Importing the package registers them all.

These modules hold no operator, but what the kernels share: registry (start there), allocation,
arguments, interpolation, interruption, memory_order, narrow and sliding_windows.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
