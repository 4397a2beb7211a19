"""Predicting with a forest, whose nodes are rearranged so that a step takes few array operations.

On trees this deep, the predictors of XGBoost and LightGBM are slower than NumPy.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bottomline.data.frames import Floats, Positions

# Pairs of a row and a tree. Long operations leave the GIL free for nearly all of the time.
PAIRS_AT_ONCE = 65_536
MIN_TREES_AT_ONCE = 4
STEPS_BETWEEN_CHECKS = 6


class ForestPredictor:
    """The arrays of a ``Forest``, with the roots first and each node's children side by side."""

    def __init__(
        self,
        roots: NDArray[Any],
        column: NDArray[Any],
        cut: NDArray[Any],
        right: NDArray[Any],
        value: NDArray[Any],
    ) -> None:
        splits = np.flatnonzero(right != np.arange(len(right)))
        order = np.append(roots, np.column_stack([splits + 1, right[splits]]))
        left = np.empty(len(order), dtype=np.intp)
        left[order] = np.arange(len(order))  # A leaf leads to itself.
        left[splits] = left[splits + 1]
        self._trees = len(roots)
        # ``take`` would convert any other type of index at each step.
        self._left, self._column = left[order], column[order].astype(np.intp)
        self._cut, self._value = cut[order], value[order]

    def mean(self, matrix: Any) -> Floats:
        """Return the mean of the leaves that each row reaches."""
        total = np.zeros((len(matrix), *self._value.shape[1:]))
        roots, size = np.arange(self._trees), PAIRS_AT_ONCE // MIN_TREES_AT_ONCE
        for start in range(0, len(matrix), size):
            rows = matrix[start : start + size].astype(np.float32, order="C")
            together = PAIRS_AT_ONCE // len(rows)
            for first in range(0, self._trees, together):
                leaves = self._leaves(rows, roots[first : first + together])
                total[start : start + size] += self._value.take(leaves, 0).sum(0, dtype=np.float64)
        return total / self._trees

    def _leaves(self, rows: Any, roots: Positions) -> Positions:
        """Walk each row down each tree, setting aside now and then the pairs that have arrived."""
        cells, node = rows.ravel(), np.repeat(roots, len(rows))
        start = np.tile(np.arange(len(rows)) * rows.shape[1], len(roots))
        leaves, pair = np.empty_like(node), np.arange(len(node))
        steps = 2 * STEPS_BETWEEN_CHECKS  # Few pairs arrive sooner.
        while len(node):
            for _ in range(steps):
                cell = self._column.take(node)
                cell += start
                # This is false of a missing value, and at a leaf, whose cut is NaN.
                goes_right = cells.take(cell) > self._cut.take(node)
                node = self._left.take(node)
                node += goes_right
            leaves[pair], steps = node, STEPS_BETWEEN_CHECKS
            walking = np.flatnonzero(self._left.take(node) != node)
            node, start, pair = node.take(walking), start.take(walking), pair.take(walking)
        return leaves.reshape(len(roots), len(rows))
