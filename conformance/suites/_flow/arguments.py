"""The arguments that the programs of the flow suite take."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Feed:
    """A random argument. A plain Python or NumPy value is fed as it stands."""

    shape: tuple[int, ...]
    dtype: Any = np.float32
    reach: int = 1
    is_variable: bool = False

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if np.issubdtype(self.dtype, np.integer):
            return np.asarray(rng.integers(0, self.reach, self.shape), self.dtype)
        return np.asarray(rng.uniform(-self.reach, self.reach, self.shape), self.dtype)


def real(*shape: int, dtype: Any = np.float32) -> Feed:
    return Feed(shape, dtype)


def whole(*shape: int, below: int, dtype: Any = np.int32) -> Feed:
    return Feed(shape, dtype, below)


def variable(feed: Feed) -> Feed:
    return replace(feed, is_variable=True)


VECTOR, MATRIX, ROWS = real(3), real(3, 3), real(5, 3)
STATE = variable(VECTOR)
MIXED_SIGNS = np.array([3, -1, 4, -1, -5, 9], np.float32)
BOTH_WAYS = {"then": True, "else": False}
TRIPS = {"four_trips": 4, "no_trips": 0}
