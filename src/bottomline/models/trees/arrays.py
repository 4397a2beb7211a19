"""Putting any learner's trees into the arrays that the loops read, and joining several models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Flags, Floats
from bottomline.models.trees import loops
from bottomline.models.trees.loops import INPUT, LINK, NODE, TREE

# A step of a walk takes as long as SPLITS_PER_STEP splits in a loop over all rows. By its ``sets``,
# a split takes SPLIT_EFFORTS times as long, and a step STEP_EFFORTS times.
SPLITS_PER_STEP, SPLIT_EFFORTS, STEP_EFFORTS = 14, np.array([1, 2, 16]), np.array([1, 1.4, 2.2])
# Loops over all rows hold each row's node, or its place within a level, in a byte.
MAX_NODES, MAX_LEVELS = 256, 8


@dataclass(frozen=True)
class Nodes:
    """A model as a learner's adapter reads it, with the nodes of all trees in any order.

    A row goes ``right`` if its value in ``column`` is above ``cut`` or, where it has none, if
    ``missing_right``. A leaf's children are negative. ``value`` is by node and score, and a tree
    adds it from its own ``score`` on. ``sets`` has the nodes of each split on a category, and
    marks the codes that go right. The last mark stands for all further codes, and negative ones.
    """

    roots: Any
    left: Any
    right: Any
    column: Any
    cut: Floats
    missing_right: Flags
    value: Floats
    start: Floats
    columns: int = 0
    score: Any = 0
    sets: Sequence[tuple[range, Flags]] = ()
    link: int = loops.IDENTITY
    is_float32: bool = True
    is_symmetric: bool = False


@dataclass(frozen=True, eq=False)
class Trees:
    """The trees of one model or of several, with a linear function of their outputs.

    ``mix`` has what each output, and last a constant 1, adds to the results, in their shape.
    ``columns`` is the number that a booster was trained on.
    """

    nodes: Any
    inputs: Any
    trees: Any
    words: Any
    values: Floats
    starts: Floats
    links: Any
    mix: Floats
    columns: int = 0

    @classmethod
    def of(cls, given: Nodes) -> Self:
        """Lay out one model, whose results are its outputs."""
        links = (np.array(one, np.int64) for one in (given.roots, given.left, given.right))
        order, child, starts, depths = loops.breadth_first(*links)
        nodes, sizes = np.zeros(len(order), NODE), np.diff(starts, append=len(order))
        is_leaf = given.left[order] < 0
        inputs, own, cuts, words = _inputs(given)
        nodes["child"], nodes["input"], nodes["cut"] = child, own[order], cuts[order]
        kinds = np.digitize(inputs["levels"], [1, loops.MANY_LEVELS])[nodes["input"]]
        sets = np.maximum.reduceat(kinds, starts)
        effort = np.add.reduceat(SPLIT_EFFORTS[kinds] * ~is_leaf, starts)
        effort_to_walk = SPLITS_PER_STEP * STEP_EFFORTS[sets] * (depths + 1)
        is_small = (sizes <= MAX_NODES) & (effort <= effort_to_walk)
        trees, width = np.zeros(len(starts), TREE), given.value.shape[1]
        trees["root"], trees["size"], trees["depth"] = starts, sizes, depths
        trees["values"], trees["width"], trees["score"] = starts * width, width, given.score
        trees["sets"] = sets
        trees["loop"] = np.where(is_small, loops.BY_SPLIT, loops.BY_ROW)
        trees["loop"][given.is_symmetric & (depths <= MAX_LEVELS)] = loops.BY_LEVEL
        values = [one.T.ravel() for one in np.split(given.value[order], starts[1:])]
        count = len(given.start)
        return cls(
            *(nodes, inputs, trees, words),
            np.concatenate(values, dtype=np.float64),
            np.array(given.start, np.float64),
            np.array([(0, count, given.link, False)], LINK),
            np.eye(count + 1, count),
            given.columns,
        )

    @classmethod
    def joined(cls, parts: Sequence["Trees"], combine: Callable[[list[Floats]], Floats]) -> Self:
        """Return several models as one, given a linear function of their results by row."""
        inputs, places = np.unique(np.concatenate([p.inputs for p in parts]), return_inverse=True)
        nodes, trees, links, mixes = [], [], [], []
        sizes = [[*map(len, (p.nodes, p.inputs, p.words, p.values, p.starts))] for p in parts]
        *befores, totals = np.cumsum([[0] * 5, *sizes], axis=0)
        for part, (node, place, word, value, score) in zip(parts, befores, strict=True):
            nodes.append(part.nodes.copy())
            has_words = part.inputs["levels"][part.nodes["input"]] >= loops.MANY_LEVELS
            nodes[-1]["cut"][has_words] += word
            nodes[-1]["input"] = places[place + part.nodes["input"]]
            trees.append(_shifted(part.trees, root=node, values=value, score=score))
            links.append(_shifted(part.links, score=score))
            mixes.append(np.zeros((totals[-1] + 1, *part.mix.shape[1:])))
            mixes[-1][[*range(score, score + len(part.starts)), -1]] = part.mix
        words, values, starts = zip(*((p.words, p.values, p.starts) for p in parts), strict=True)
        arrays = nodes, [inputs], trees, words, values, starts, links
        joined: Any = [np.concatenate(one, dtype=one[0].dtype) for one in arrays]
        return cls(*joined, combine(mixes))  # type: ignore[call-arg]

    def as_probabilities(self, *, of_margins: bool) -> Self:
        """Return a classifier's trees with each class's probability as their results."""
        links, is_binary = self.links.copy(), len(self.starts) == 1
        links["shares"] = not is_binary
        if of_margins:
            links["function"] = loops.LOGISTIC if is_binary else loops.EXPONENTIAL
        mix = np.array([[-1.0, 1.0], [1.0, 0.0]]) if is_binary else self.mix
        return replace(self, links=links, mix=mix)

    def without_links(self) -> Self:
        """Return the trees with their sums as their outputs."""
        return replace(self, links=self.links[:0])

    def with_last_columns(self, constants: Floats) -> Self:
        """Return one model's trees, as if its last columns had these values in every row."""
        first = self.columns - len(constants)
        inputs = self.inputs.copy()
        fixed = inputs["column"] >= first
        inputs["missing"][fixed] = constants[inputs["column"][fixed] - first]
        inputs["column"][fixed] = -1
        return replace(self, inputs=inputs)

    def predict(self, matrix: Floats) -> Floats:
        """Return the results for each row of a matrix."""
        rows, columns = matrix.shape
        if not (flags := matrix.flags).behaved or not flags.forc or matrix.dtype != np.float64:
            matrix = np.array(matrix, np.float64)
        shape = (rows, columns, *((1, rows) if matrix.flags.f_contiguous else (columns, 1)))
        results = loops.predict(matrix.ravel("K"), shape, *self._arrays)
        return results.T.reshape(rows, *self.mix.shape[1:])

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        mix = np.array(self.mix.reshape(len(self.mix), -1), order="C")
        layout = self.nodes, self.inputs, self.trees, self.words
        return *layout, self.values, self.starts, self.links, mix


@cache
def compile_loops() -> None:
    """Compile the loops or load them from their cache, so that no timed step has to."""
    leaf, nothing = np.array([-1]), np.zeros(1)
    nodes = Nodes([0], leaf, leaf, leaf, nothing, nothing > 0, nothing[:, None], nothing)
    Trees.of(nodes).predict(np.zeros((1, 1)))


def _inputs(given: Nodes) -> tuple[Any, Any, Floats, Any]:
    """Return the inputs that a model needs, each node's input and cut, and the words of sets."""
    is_split = given.left >= 0
    cuts = np.where(is_split, np.minimum(given.cut, loops.LARGEST, dtype=np.float64), np.inf)
    columns, levels = np.where(is_split, given.column, -1).astype(np.int64), dict[int, int]()
    for nodes, marks in given.sets:
        known = len((marks != marks[-1]).tobytes().rstrip(b"\0"))
        levels[columns[nodes[0]]] = max(levels.get(columns[nodes[0]], 1), known)
    # A column gives up to three inputs: with missing values lowest, highest, or as a category.
    kinds = is_split * given.missing_right.astype(np.int64)
    words, starts = bytearray(8), dict[bytes, int]()
    for nodes, marks in given.sets:
        size = levels[columns[nodes[0]]] + 2
        bits = np.full(size + -size % 64, marks[-1])
        bits[: min(len(marks), size)], bits[size - 1] = marks[:size], given.missing_right[nodes[0]]
        packed, own = np.packbits(bits, bitorder="little").tobytes(), slice(nodes.start, nodes.stop)
        if len(packed) > 8 and packed not in starts:
            starts[packed] = len(words) // 8
            words += packed
        kinds[own] = 2
        cuts[own] = starts[packed] if len(packed) > 8 else np.frombuffer(packed, "<f8")
    places, keys = pd.factorize(3 * columns + kinds)
    inputs = np.zeros(len(keys), INPUT)
    inputs["column"], inputs["is_float32"] = keys // 3, given.is_float32
    inputs["levels"] = [levels[key // 3] if key % 3 == 2 else 0 for key in keys]
    inputs["missing"] = np.choose(keys % 3, [-np.inf, np.inf, inputs["levels"] + 1])
    return inputs, places, cuts, np.frombuffer(words, "<u8").astype(np.uint64)


def _shifted(records: Any, **offsets: int) -> Any:
    records = records.copy()
    for name, offset in offsets.items():
        records[name] += offset
    return records
