"""Importing this registers every compiled kernel. It needs llvmlite."""

import importlib
import pkgutil

from passlens.runtime.kernels import compiled

for _module in pkgutil.iter_modules(compiled.__path__):
    importlib.import_module(f"{compiled.__name__}.{_module.name}")
