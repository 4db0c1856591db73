"""The algorithms. Each is a file in this folder, which registers it."""

from importlib import import_module
from pkgutil import iter_modules

from .base import Run, Simulation
from .registry import ALGORITHMS, algorithm_named, parse_settings

__all__ = ["ALGORITHMS", "Run", "Simulation", "algorithm_named", "parse_settings"]

for module in iter_modules(__path__):
    import_module(f".{module.name}", __name__)
