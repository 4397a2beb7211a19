import sys
import threading
from functools import partial
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from bottomline.search.fingerprint import digest


def test_odd_things_have_a_digest_that_follows_their_contents():
    def things(number):
        scheduler = {"lock": threading.Lock(), "names": {"a", "b", number}}
        scheduler["self"] = scheduler
        frozen = FrozenEstimator(LogisticRegression().fit([[0], [number]], [0, 1]))
        lists = pd.DataFrame({"cells": [[number], {"a": None}]})
        return [scheduler, frozen, lists, np.random.RandomState(number), partial(max, number)]

    for first, same, other in zip(things(1), things(1), things(2), strict=True):
        assert digest(first) == digest(same) != digest(other)


@pytest.fixture
def digest_of_f(monkeypatch):
    """Run a user's script beside their module `mine`, with N set in both, and digest its `f`."""

    def run(script, number):
        mine = ModuleType("mine")
        exec(f"N = {number}\ndef helper(): return N", vars(mine))
        monkeypatch.setitem(sys.modules, "mine", mine)
        variables = {"__name__": "script", "N": number}
        exec(script, variables)
        return digest(variables["f"])

    return run


@pytest.mark.parametrize(
    "script",
    [
        "def f(): return [N for _ in 'ab']",
        "def f(n=N): return n",
        "f = (lambda n: lambda: n)(N)",
        "names = [N]\ndef f(out): [out.append(name) for name in names]",
        "import mine\ndef f(): return mine.N",
        "import mine\ndef f(): return mine.helper()",
        "def f():\n from mine import helper\n return helper()",
        "import functools\n@functools.cache\ndef g(): return N\ndef f(): return g()",
        "import contextlib\n@contextlib.contextmanager\ndef f(): yield N",
        "class f:\n size = N",
        "class Base:\n @property\n def size(self): return N\nclass f(Base): pass",
    ],
)
def test_a_value_that_the_user_s_code_reads_counts(script, digest_of_f):
    assert digest_of_f(script, 1) == digest_of_f(script, 1) != digest_of_f(script, 2)


def test_one_that_it_does_not_read_does_not(digest_of_f):
    script = "def f(self): self.N = self.N"
    assert digest_of_f(script, 1) == digest_of_f(script, 2)
