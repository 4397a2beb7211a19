"""The compiled loops that take rows down trees. Their sums are the same in any batch.

The two children of a node lie side by side, and a leaf is its own child. A table holds a block of
rows by *input*, which is a column with its missing values filled in, so that no step branches.
"""

from typing import Any

import numpy as np

from bottomline.compiling import compiled, inlined
from bottomline.data.frames import Floats

# A row goes to the second child if its input is above ``cut``. If the input has categories, it does
# so if the category's bit is set in the words that start at ``cut``.
NODE = np.dtype([("cut", "f8"), ("child", "u4"), ("input", "u4")], align=True)
# An input with a number of ``levels`` gives any other category that number as its code. A column
# that the matrix lacks is missing in every row.
INPUT = np.dtype([("column", "i8"), ("missing", "f8"), ("levels", "i8"), ("is_float32", "?")], True)
# The ``size`` nodes from ``root`` on count their children from there. Each has ``width`` numbers
# from ``values`` on, which a leaf adds to the scores from ``score`` on.
TREE = np.dtype(
    [
        (name, "i8")
        for name in ("root", "size", "depth", "values", "width", "score", "loop", "has_sets")
    ]
)
# What makes outputs of ``width`` scores, which add up to 1 if they are ``shares``.
LINK = np.dtype([("score", "i8"), ("width", "i8"), ("function", "i8"), ("shares", "?")], True)

# Infinite values become this, so that only missing ones lie beyond every cut.
LARGEST = float(np.finfo(np.float64).max)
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
    table, scores = np.empty((len(inputs), size)), np.empty((len(starts), size))
    results = np.zeros((mix.shape[1], rows))
    for first in range(0, rows, size):
        count = min(size, rows - first)
        _fill(table, count, cells[first * shape[2] :], shape, inputs)
        for score in range(len(starts)):
            scores[score, :] = starts[score]
        if count < MANY_ROWS:
            _add_few(scores, table, count, nodes, inputs, trees, words, values)
        else:
            _add_many(scores, table, count, nodes, inputs, trees, words, values)
        _link(scores, count, links)
        for score in range(len(mix)):
            for result in range(mix.shape[1]):
                weight, target = mix[score, result], results[result, first:]
                for row in range(count if weight else 0):
                    target[row] += weight * (scores[score, row] if score < len(starts) else 1.0)
    return results


@compiled
def _fill(table: Floats, count: int, cells: Floats, shape: Any, inputs: Any) -> None:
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


@inlined
def _goes_right(value: float, cut: float, has_levels: bool, words: Any) -> Any:
    code, start = np.uint32(value if has_levels else 0), np.uint32(cut if has_levels else 0)
    bit = words[start + (code >> 6)] >> np.uint64(code & 63) & np.uint64(1)
    return np.uint32(bit) & np.uint32(has_levels) | np.uint32(value > cut) & np.uint32(
        not has_levels
    )


@compiled
def _add_few(
    scores: Floats,
    table: Floats,
    count: int,
    nodes: Any,
    inputs: Any,
    trees: Any,
    words: Any,
    values: Floats,
) -> None:
    """Take each row down several trees at once, as one step must wait for the one before."""
    at, roots = np.empty(SIDE_BY_SIDE, np.uint32), np.empty(SIDE_BY_SIDE, np.uint32)
    cells = np.empty(len(inputs))
    for row in range(count):
        for place in range(len(inputs)):
            cells[place] = table[place, row]
        for first in range(0, len(trees), SIDE_BY_SIDE):
            together, depth, has_sets = np.uint64(min(SIDE_BY_SIDE, len(trees) - first)), 0, 0
            is_symmetric = True
            for place in range(together):
                tree = trees[np.uint64(first) + place]
                at[place], roots[place] = 0, tree.root
                depth, has_sets = max(depth, tree.depth), has_sets | tree.has_sets
                is_symmetric &= tree.loop == BY_LEVEL
            for place in range(together if is_symmetric else 0):
                now = offset = np.uint32(0)
                for _ in range(trees[np.uint64(first) + place].depth):
                    node = nodes[roots[place] + offset]
                    has_levels = inputs[node.input].levels > 0
                    right = _goes_right(cells[node.input], node.cut, has_levels, words)
                    now, offset = np.uint32(2 * now + 1 + right), np.uint32(2 * offset + 1)
                at[place] = now
            for _ in range(0 if is_symmetric else depth):
                moved = np.uint32(0)
                for place in range(together):
                    node = nodes[roots[place] + at[place]]
                    moved |= node.child ^ at[place]
                    if has_sets:
                        has_levels = inputs[node.input].levels > 0
                        right = _goes_right(cells[node.input], node.cut, has_levels, words)
                    else:
                        right = np.uint32(cells[node.input] > node.cut)
                    at[place] = node.child + right
                if not moved:
                    break
            for place in range(together):
                tree = trees[np.uint64(first) + place]
                for k in range(tree.width):
                    scores[tree.score + k, row] += values[tree.values + k * tree.size + at[place]]


@compiled
def _add_many(
    scores: Floats,
    table: Floats,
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
            _walk(leaves, table, own, inputs, words, tree.has_sets)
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
            place, cut = node.input, node.cut
            if inputs[place].levels:
                _mark(singles, place, cut, words, inputs[place].levels)
                _split(small, singles, spare, np.float32(0), move)
            elif is_exact[place]:
                _split(small, singles, place, _rounded_down(cut), move)
            else:
                _split(small, table, place, cut, move)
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
def _split(at: Any, table: Any, place: Any, cut: Any, move: tuple[int, int, int, int]) -> None:
    """Move on the rows that are at one node. Comparing all is quicker than looking those up."""
    mask, here, left, right = (
        np.uint8(move[0]),
        np.uint8(move[1]),
        np.uint8(move[2]),
        np.uint8(move[3]),
    )
    for row in range(len(at)):
        step = right if table[place, row] > cut else left
        at[row] += step if np.uint8(at[row] & mask) == here else np.uint8(0)


@inlined
def _rounded_down(cut: float) -> Any:
    nearest = np.float32(cut)
    return np.nextafter(nearest, np.float32(-np.inf)) if nearest > cut else nearest


@inlined
def _mark(singles: Any, place: Any, cut: float, words: Any, levels: int) -> None:
    """Mark, in the last line, the rows whose category is in a set."""
    word, spare = words[np.uint32(cut)], np.uint32(len(singles) - 1)
    for row in range(singles.shape[1] if levels < 63 else 0):
        bit = word >> np.uint64(np.int32(singles[place, row])) & np.uint64(1)
        singles[spare, row] = np.int32(bit)
    for row in range(0 if levels < 63 else singles.shape[1]):
        singles[spare, row] = _goes_right(singles[place, row], cut, True, words)


@compiled
def _walk(leaves: Any, table: Floats, nodes: Any, inputs: Any, words: Any, has_sets: bool) -> None:
    """Put each row's leaf in the first line of ``leaves``. The others hold the rows under way."""
    rows, at, walking = leaves[1], leaves[2], leaves.shape[1]
    for row in range(walking):
        rows[row], at[row] = row, 0
    while walking:
        for _ in range(STEPS):
            for place in range(walking if has_sets else 0):
                node = nodes[at[place]]
                value, has_levels = table[node.input, rows[place]], inputs[node.input].levels > 0
                at[place] = node.child + _goes_right(value, node.cut, has_levels, words)
            for place in range(0 if has_sets else walking):
                node = nodes[at[place]]
                at[place] = node.child + np.uint32(table[node.input, rows[place]] > node.cut)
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
