"""Reading the trees out of each booster's own description of a model.

Each reader gives None for a model with parts that only its library can work out.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from bottomline.data.frames import Flags
from bottomline.models.trees.arrays import Nodes
from bottomline.models.trees.loops import EXPONENTIAL, IDENTITY, LOGISTIC

LIGHTGBM_LINKS = {
    **dict.fromkeys(
        ["custom", "regression", "regression_l1", "huber", "fair", "quantile", "mape"], IDENTITY
    ),
    **dict.fromkeys(["binary", "multiclassova", "cross_entropy"], LOGISTIC),
    **dict.fromkeys(["multiclass", "poisson", "gamma", "tweedie"], EXPONENTIAL),
}
XGBOOST_LINKS = {
    **dict.fromkeys(["reg:squarederror", "reg:absoluteerror", "reg:quantileerror"], IDENTITY),
    **dict.fromkeys(["reg:squaredlogerror", "reg:pseudohubererror", "binary:logitraw"], IDENTITY),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], LOGISTIC),
    **dict.fromkeys(["multi:softprob", "count:poisson", "reg:gamma", "reg:tweedie"], EXPONENTIAL),
}
# The bits of LightGBM's ``decision_type``.
IS_CATEGORY, DEFAULT_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8


def lightgbm_nodes(text: str) -> Nodes | None:
    """Read LightGBM's text format. All splits are listed first here, and then all leaves."""
    header, _, body = text.partition("\nend of trees")[0].partition("\nTree=")
    settings = dict(re.findall(r"^(\w+)=(.*)", header, re.MULTILINE))
    objective, *options = settings.get("objective", "custom").split()

    def lines(key: str) -> list[str]:
        return re.findall(rf"\n{key}=(.*)", body)

    def joined(key: str, dtype: Any = np.int64) -> Any:
        return np.array(" ".join(lines(key)).split(), dtype)

    kinds, leaves = joined("decision_type"), joined("num_leaves")
    is_plain = objective in LIGHTGBM_LINKS and "sqrt" not in options and len(leaves)
    if not is_plain or joined("is_linear").any() or (kinds & ZERO_IS_MISSING).any():
        return None
    trees = np.arange(len(leaves))
    tree, first_leaves = trees.repeat(leaves - 1), leaves.cumsum() - leaves
    first_splits, first_leaves = first_leaves - trees, first_leaves + len(kinds)
    left, right = (
        np.where(one >= 0, first_splits[tree] + one, first_leaves[tree] + ~one)
        for one in map(joined, ("left_child", "right_child"))
    )
    cuts, is_set = joined("threshold", np.float64), kinds & IS_CATEGORY > 0
    missing_right = np.where(kinds & NAN_IS_MISSING, kinds & DEFAULT_LEFT == 0, cuts < 0) | is_set
    words = [
        one
        for ends, own in zip(lines("cat_boundaries"), lines("cat_threshold"), strict=True)
        for one in np.split(np.array(own.split(), "<u4"), np.array(ends.split()[1:-1], int))
    ]
    listed = dict(zip(np.flatnonzero(is_set), _first_sets(tree[is_set], cuts[is_set]), strict=True))
    width = int(settings["num_tree_per_iteration"])
    scale = next((float(one[8:]) for one in options if one.startswith("sigmoid:")), 1.0)
    scale /= len(leaves) // width if "\naverage_output" in header else 1
    of_leaves = (0, leaves.sum())
    return Nodes(
        np.where(leaves > 1, first_splits, first_leaves),
        np.pad(left, of_leaves, constant_values=-1),
        np.pad(right, of_leaves, constant_values=-1),
        np.pad(joined("split_feature"), of_leaves),
        np.pad(cuts, of_leaves),
        np.pad(missing_right, of_leaves),
        np.pad(joined("leaf_value", np.float64) * scale, (len(kinds), 0))[:, None],
        start=np.zeros(width),
        columns=int(settings["max_feature_idx"]) + 1,
        score=trees % width,
        sets=[(range(node, node + 1), _unset_bits(words[at])) for node, at in listed.items()],
        link=LIGHTGBM_LINKS[objective],
        is_float32=False,
    )


def _first_sets(trees: Any, places: Any) -> Any:
    """Return each set's place among those of all trees, given its place in its own tree."""
    return trees.searchsorted(trees) + places.astype(np.intp)


def _unset_bits(words: Any) -> Flags:
    return np.append(np.unpackbits(words.view(np.uint8), bitorder="little") == 0, True)


def xgboost_nodes(saved: dict[str, Any]) -> Nodes | None:
    """Read XGBoost's JSON, without the intercepts, whose scale depends on its version."""
    booster, objective = saved["learner"]["gradient_booster"], saved["learner"]["objective"]["name"]
    model = booster.get("gbtree", booster)["model"]
    trees, shape = model.get("trees"), saved["learner"]["learner_model_param"]
    if objective not in XGBOOST_LINKS or not trees or int(shape["num_target"]) > 1:
        return None
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        return None

    def joined(key: str, dtype: Any = np.int64) -> Any:
        return np.array([value for tree in trees for value in tree[key]], dtype)

    sizes = np.array([len(tree["left_children"]) for tree in trees])
    roots, sets = sizes.cumsum() - sizes, []
    for root, tree in zip(roots.tolist(), trees, strict=True):
        spans = (tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
        for node, start, size in zip(*spans, strict=True):
            codes = tree["categories"][start : start + size]
            if tree["left_children"][node] >= 0:
                marks = np.bincount(codes, minlength=max(codes) + 2) > 0
                sets.append((range(root + node, root + node + 1), marks))
    left, right = (
        np.where(one >= 0, one + roots.repeat(sizes), -1)
        for one in map(joined, ("left_children", "right_children"))
    )
    numbers = joined("split_conditions", np.float32)  # A leaf has its value here.
    weights = np.array(booster.get("weight_drop") or np.ones(len(trees))).repeat(sizes)
    return Nodes(
        *(roots, left, right, joined("split_indices")),
        np.nextafter(numbers, np.float32(-np.inf)),  # A value that equals the cut goes right.
        joined("default_left") == 0,
        (numbers * weights)[:, None],
        start=np.zeros(max(int(shape["num_class"]), 1)),
        columns=int(shape["num_feature"]),
        score=model["tree_info"],
        sets=sets,
        link=XGBOOST_LINKS[objective],
    )


def catboost_nodes(saved: dict[str, Any], link: int, leaves_of: Callable[[], Any]) -> Nodes | None:
    """Read CatBoost's JSON of symmetric trees, whose statistics are each of one category.

    A split on a statistic then sends a fixed set of codes to the right. Those sets show in the leaf
    that ``leaves_of`` gives by code and tree, for rows with that code in every category.
    """
    features, trees = saved["features_info"], saved.get("oblivious_trees")
    statistics = features.get("ctrs", [])
    is_plain = features.keys() <= {"float_features", "categorical_features", "ctrs"}
    if not (trees and is_plain) or any(len(one["elements"]) > 1 for one in statistics):
        return None
    floats, categories = (features.get(f"{kind}_features", []) for kind in ("float", "categorical"))
    # CatBoost numbers the splits in this order.
    sources = [one for one in floats for _ in one["borders"] or ()]
    sources += [one for one in categories for _ in one.get("values", ())]
    for one in statistics:
        sources += [categories[one["elements"][0]["cat_feature_index"]]] * len(one["borders"])
    (scale, start), leaves = saved["scale_and_bias"], leaves_of() if categories else None
    roots, levels, values, sets, size = [], [], [], [], 0
    for place, tree in enumerate(trees):
        roots.append(root := size)
        for bit, split in reversed([*enumerate(tree["splits"] or ())]):
            source, count = sources[split["split_index"]], size - root + 1
            missing_right = source.get("nan_value_treatment") == "AsTrue"
            levels.append(
                (count, source["flat_feature_index"], split.get("border", 0), missing_right)
            )
            if split["split_type"] != "FloatFeature":
                assert leaves is not None
                sets.append((range(size, size + count), leaves[:, place] >> bit & 1 > 0))
            size += count
        levels.append((size - root + 1, -1, 0, False))
        values.append(np.reshape(tree["leaf_values"], (levels[-1][0], -1)))
        size += levels[-1][0]
    counts, *by_level = zip(*levels, strict=True)
    column, cut, missing_right = (np.repeat(one, counts) for one in by_level)
    left = 2 * np.arange(size) - np.repeat(roots, np.diff(roots, append=size)) + 1
    value = np.zeros((size, len(start)))
    value[column < 0] = scale * np.vstack(values)
    return Nodes(
        roots,
        np.where(column < 0, -1, left),
        np.where(column < 0, -1, left + 1),
        column,
        cut.astype(np.float32),
        missing_right,
        value,
        start=np.array(start),
        columns=len(floats) + len(categories),
        sets=sets,
        link=link,
        is_symmetric=True,
    )
