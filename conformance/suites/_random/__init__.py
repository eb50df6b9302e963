"""The generator of random graphs. Importing a module registers its rules."""

from suites._random import arithmetic, arrays, control, networks, sizes

__all__ = ["arithmetic", "arrays", "control", "networks", "sizes"]
