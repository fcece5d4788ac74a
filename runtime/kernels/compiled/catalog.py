"""Importing this registers every compiled kernel. It needs llvmlite."""

import importlib
import pkgutil

from passlens.runtime.kernels import compiled

for _module in pkgutil.walk_packages(compiled.__path__, f"{compiled.__name__}."):
    importlib.import_module(_module.name)
