"""The compiled loops that take rows down trees. Their sums are the same in any batch.

The two children of a node lie side by side, and a leaf is its own child. A table holds a block of
rows by *input*, which is a column with its missing values filled in, so that no step branches. A
category of few levels is NaN there, and one bit in a second table.
"""

from typing import Any

import numpy as np

from bottomline.compiling import compiled, inlined
from bottomline.data.frames import Floats

# A row goes to the second child if its input is above ``cut``. If the input has categories, it does
# so if its category's bit is set: in ``cut`` itself or, with MANY_LEVELS, in the words from there.
NODE = np.dtype([("cut", "f8"), ("child", "u4"), ("input", "u4")], align=True)
# An input with a number of ``levels`` gives any other category that number as its code. A column
# that the matrix lacks is missing in every row.
INPUT = np.dtype([("column", "i8"), ("missing", "f8"), ("levels", "i8"), ("is_float32", "?")], True)
# The ``size`` nodes from ``root`` on count their children from there. Each has ``width`` numbers
# from ``values`` on, which a leaf adds to the scores from ``score`` on.
TREE = np.dtype(
    [(name, "i8") for name in ("root", "size", "depth", "values", "width", "score", "loop", "sets")]
)
# What makes outputs of ``width`` scores, which add up to 1 if they are ``shares``.
LINK = np.dtype([("score", "i8"), ("width", "i8"), ("function", "i8"), ("shares", "?")], True)

# Infinite values become this, so that only missing ones lie beyond every cut.
LARGEST = float(np.finfo(np.float64).max)
MANY_LEVELS, NO_BIT = 63, np.uint64(0)
NO_SETS, FEW_LEVELS, ANY_LEVELS = range(3)
IDENTITY, LOGISTIC, EXPONENTIAL = range(3)
BY_ROW, BY_SPLIT, BY_LEVEL = range(3)
# Loops over a block's rows pay from MANY_ROWS on. Until then, the trees are walked side by side.
MANY_ROWS, SIDE_BY_SIDE = 32, 16
# A block should fit in the processor's cache, and yet be worth starting a loop for.
CELLS_PER_BLOCK, MIN_BLOCK, MAX_BLOCK = 65_536, 512, 2048
# A walk sets aside the rows that have arrived after this number of steps.
STEPS = 4


@compiled
def predict(
    cells: Floats,
    shape: tuple[int, int, int, int],
    nodes: Any,
    inputs: Any,
    trees: Any,
    words: Any,
    values: Floats,
    starts: Floats,
    links: Any,
    mix: Floats,
) -> Floats:
    """Return the rows' outputs, and a 1 after them, times ``mix``. It is by result and row.

    ``shape`` has the numbers of rows and of columns, and the step through ``cells`` for each.
    """
    rows = shape[0]
    size = min(max(rows, 1), max(CELLS_PER_BLOCK // len(inputs), MIN_BLOCK), MAX_BLOCK)
    table, bits = np.empty((len(inputs), size)), np.zeros((len(inputs), size), np.uint64)
    scores = np.empty((len(starts), size))
    results = np.zeros((mix.shape[1], rows))
    for first in range(0, rows, size):
        count = min(size, rows - first)
        _fill(table, bits, count, cells[first * shape[2] :], shape, inputs)
        for score in range(len(starts)):
            scores[score, :] = starts[score]
        if count < MANY_ROWS:
            _add_few(scores, table, bits, count, nodes, inputs, trees, words, values)
        else:
            _add_many(scores, table, bits, count, nodes, inputs, trees, words, values)
        _link(scores, count, links)
        for score in range(len(mix)):
            for result in range(mix.shape[1]):
                weight, target = mix[score, result], results[result, first:]
                for row in range(count if weight else 0):
                    target[row] += weight * (scores[score, row] if score < len(starts) else 1.0)
    return results


@compiled
def _fill(table: Floats, bits: Any, count: int, cells: Floats, shape: Any, inputs: Any) -> None:
    step = np.uint64(shape[2])
    for place in range(len(inputs)):
        column, missing, levels = inputs[place].column, inputs[place].missing, inputs[place].levels
        if not 0 <= column < shape[1]:
            table[place, :] = missing
            continue
        start, is_float32 = np.uint64(column * shape[3]), inputs[place].is_float32
        for row in range(count):
            given = cells[start + np.uint64(row) * step]
            value = np.float64(np.float32(given)) if is_float32 else given
            value = min(max(value, -LARGEST), LARGEST)
            if levels:
                value = value if 0 <= value < levels else levels
            table[place, row] = missing if np.isnan(given) else value
        for row in range(count if 0 < levels < MANY_LEVELS else 0):
            bits[place, row] = np.uint64(1) << np.uint64(np.int32(table[place, row]))
            table[place, row] = np.nan


@inlined
def _goes_right(node: Any, value: float, bit: Any) -> Any:
    return np.uint32(value > node.cut) | np.uint32(bit & np.float64(node.cut).view(np.uint64) != 0)


@inlined
def _goes_right_of_any(node: Any, value: float, bit: Any, levels: int, words: Any) -> Any:
    is_many = levels >= MANY_LEVELS
    code, start = np.uint32(value if is_many else 0), np.uint32(node.cut if is_many else 0)
    is_set = np.uint32(words[start + (code >> 6)] >> np.uint64(code & 63) & np.uint64(1))
    return is_set | _goes_right(node, value, bit) & np.uint32(not is_many)


@compiled
def _add_few(
    scores: Floats,
    table: Floats,
    bits: Any,
    count: int,
    nodes: Any,
    inputs: Any,
    trees: Any,
    words: Any,
    values: Floats,
) -> None:
    """Take each row down several trees at once, as one step must wait for the one before."""
    at, roots = np.empty(SIDE_BY_SIDE, np.uint32), np.empty(SIDE_BY_SIDE, np.uint32)
    cells, own = np.empty(len(inputs)), np.empty(len(inputs), np.uint64)
    for row in range(count):
        for place in range(len(inputs)):
            cells[place], own[place] = table[place, row], bits[place, row]
        for first in range(0, len(trees), SIDE_BY_SIDE):
            group, depth, sets, is_symmetric = trees[first : first + SIDE_BY_SIDE], 0, NO_SETS, True
            for place in range(len(group)):
                at[place], roots[place] = 0, group[place].root
                depth, sets = max(depth, group[place].depth), max(sets, group[place].sets)
                is_symmetric &= group[place].loop == BY_LEVEL and sets < ANY_LEVELS
            for place in range(len(group) if is_symmetric else 0):
                now = level = np.uint32(0)
                for _ in range(group[place].depth):
                    node = nodes[roots[place] + level]
                    right = _goes_right(node, cells[node.input], own[node.input])
                    now, level = np.uint32(2 * now + 1 + right), np.uint32(2 * level + 1)
                at[place] = now
            for _ in range(0 if is_symmetric else depth):
                moved = np.uint32(0)
                for place in range(len(group)):
                    node = nodes[roots[place] + at[place]]
                    value, bit = cells[node.input], own[node.input]
                    if sets == ANY_LEVELS:
                        right = _goes_right_of_any(
                            node, value, bit, inputs[node.input].levels, words
                        )
                    else:
                        right = _goes_right(node, value, bit)
                    moved, at[place] = moved | node.child ^ at[place], node.child + right
                if not moved:
                    break
            for place in range(len(group)):
                tree = group[place]
                for k in range(tree.width):
                    scores[tree.score + k, row] += values[tree.values + k * tree.size + at[place]]


@compiled
def _add_many(
    scores: Floats,
    table: Floats,
    bits: Any,
    count: int,
    nodes: Any,
    inputs: Any,
    trees: Any,
    words: Any,
    values: Floats,
) -> None:
    """Take all rows down one tree after another, by the loop that suits each."""
    singles, spare = np.empty((len(inputs) + 1, count), np.float32), np.uint32(len(inputs))
    is_exact = np.empty(len(inputs), np.bool_)  # If float32 will do, it takes half the time.
    for place in range(len(inputs)):
        exact = 0
        for row in range(count):
            singles[place, row] = table[place, row]
            exact += np.float32(table[place, row]) == table[place, row]
        is_exact[place] = exact == count
    small, leaves = np.empty(count, np.uint8), np.empty((3, count), np.uint32)
    for tree in trees:
        own, is_symmetric = nodes[tree.root : tree.root + tree.size], tree.loop == BY_LEVEL
        if tree.loop == BY_ROW:
            _walk(leaves, table, bits, own, inputs, words, tree.sets)
        small[:] = 0
        for step in range(0 if tree.loop == BY_ROW else tree.depth if is_symmetric else tree.size):
            # The nodes of a symmetric tree's level have one split, which gives one bit of the leaf.
            node = own[2**step - 1 if is_symmetric else step]
            if is_symmetric:
                move = 0, 0, 0, 1 << (tree.depth - 1 - step)
            elif node.child != step:
                move = 255, step, node.child - step, node.child - step + 1
            else:
                continue
            at, cut, levels = node.input, node.cut, inputs[node.input].levels
            if levels >= MANY_LEVELS:
                for row in range(count):
                    singles[spare, row] = _goes_right_of_any(
                        node, table[at, row], NO_BIT, levels, words
                    )
                _split(small, singles, spare, np.float32(0), move, _is_above)
            elif levels:
                _split(small, bits, at, np.float64(cut).view(np.uint64), move, _is_among)
            elif is_exact[at]:
                _split(small, singles, at, _rounded_down(cut), move, _is_above)
            else:
                _split(small, table, at, cut, move, _is_above)
        for k in range(tree.width):
            first = tree.values + k * tree.size + is_symmetric * (tree.size // 2)
            target, added = scores[tree.score + k], values[first:]
            if tree.loop == BY_ROW:
                for row in range(count):
                    target[row] += added[leaves[0, row]]
            else:
                for row in range(count):
                    target[row] += added[small[row]]


@inlined
def _split(at: Any, table: Any, place: Any, cut: Any, move: Any, goes_right: Any) -> None:
    """Move on the rows that are at one node. Comparing all is quicker than looking those up."""
    mask, here = np.uint8(move[0]), np.uint8(move[1])
    left, right = np.uint8(move[2]), np.uint8(move[3])
    for row in range(len(at)):
        step = right if goes_right(table[place, row], cut) else left
        at[row] += step if np.uint8(at[row] & mask) == here else np.uint8(0)


@inlined
def _is_above(value: Any, cut: Any) -> Any:
    return value > cut


@inlined
def _is_among(bit: Any, bits: Any) -> Any:
    return bit & bits != 0


@inlined
def _rounded_down(cut: float) -> Any:
    nearest = np.float32(cut)
    return np.nextafter(nearest, np.float32(-np.inf)) if nearest > cut else nearest


@compiled
def _walk(
    leaves: Any, table: Floats, bits: Any, nodes: Any, inputs: Any, words: Any, sets: int
) -> None:
    """Put each row's leaf in the first line of ``leaves``. The others hold the rows under way."""
    rows, at, walking = leaves[1], leaves[2], leaves.shape[1]
    for row in range(walking):
        rows[row], at[row] = row, 0
    while walking:
        for _ in range(STEPS):
            for place in range(walking if sets == NO_SETS else 0):
                node = nodes[at[place]]
                at[place] = node.child + np.uint32(table[node.input, rows[place]] > node.cut)
            for place in range(walking if sets == FEW_LEVELS else 0):
                node, row = nodes[at[place]], rows[place]
                at[place] = node.child + _goes_right(
                    node, table[node.input, row], bits[node.input, row]
                )
            for place in range(walking if sets == ANY_LEVELS else 0):
                node, row = nodes[at[place]], rows[place]
                value, bit, levels = (
                    table[node.input, row],
                    bits[node.input, row],
                    inputs[node.input].levels,
                )
                at[place] = node.child + _goes_right_of_any(node, value, bit, levels, words)
        left = 0
        for place in range(walking):
            row, now = rows[place], at[place]
            leaves[0, row], rows[left], at[left] = now, row, now
            left += nodes[now].child != now
        walking = left


@compiled
def _link(scores: Floats, count: int, links: Any) -> None:
    for link in links:
        for row in range(count if link.function or link.shares else 0):
            first, last, top, total = link.score, link.score + link.width, 0.0, 0.0
            for k in range(first, last if link.shares else first):
                top = scores[k, row] if k == first else max(top, scores[k, row])
            for k in range(first, last):
                if link.function == LOGISTIC:
                    scores[k, row] = 1 / (1 + np.exp(-scores[k, row]))
                elif link.function == EXPONENTIAL:
                    scores[k, row] = np.exp(scores[k, row] - top)
                total += scores[k, row]
            for k in range(first, last if link.shares else first):
                scores[k, row] /= total


@compiled
def breadth_first(roots: Any, left: Any, right: Any) -> tuple[Any, Any, Any, Any]:
    """Return the nodes in a new order, each one's first child, and each tree's start and depth.

    A leaf's children are negative.
    """
    order, child = np.empty(len(left), np.int64), np.empty(len(left), np.int64)
    levels = np.zeros(len(left), np.int64)
    starts, depths, end = np.empty(len(roots), np.int64), np.empty(len(roots), np.int64), 0
    for tree in range(len(roots)):
        starts[tree] = at = end
        order[end], end = roots[tree], end + 1
        while at < end:
            child[at] = at - starts[tree]
            if left[order[at]] >= 0:
                child[at] = end - starts[tree]
                order[end], order[end + 1] = left[order[at]], right[order[at]]
                levels[end] = levels[end + 1] = levels[at] + 1
                end += 2
            at += 1
        depths[tree] = levels[end - 1]
    return order[:end], child[:end], starts, depths
