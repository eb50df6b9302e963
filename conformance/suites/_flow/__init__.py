"""The programs of the flow suite. Importing a module registers its own."""

from suites._flow import calls, conditionals, dynamic, frames, gradients, lists, loops, order

__all__ = ["calls", "conditionals", "dynamic", "frames", "gradients", "lists", "loops", "order"]
