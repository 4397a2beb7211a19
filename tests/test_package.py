import ast
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bottomline import CostBenefitMatrix, InputError, fit_policy, load_policy

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = [line for name, extra in EXTRAS.items() if name != "dev" for line in extra]
BOOSTERS = {"xgboost", "lightgbm", "catboost"}


def boosters_imported_by(code, *arguments):
    code = f"import sys, pandas as pd, bottomline as bl\n{code}\nprint(*sys.modules)"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return BOOSTERS.intersection(done.stdout.split())


@pytest.fixture
def boosters_to_decide(tmp_path):
    def imported(policy, X):
        policy.save(tmp_path / "policy")
        X.to_parquet(tmp_path / "rows")
        code = "bl.load_policy(sys.argv[1]).decide(pd.read_parquet(sys.argv[2]), reasons=1)"
        return boosters_imported_by(code, tmp_path / "policy", tmp_path / "rows")

    return imported


def test_importing_the_library_is_quiet_and_leaves_kedro_and_the_boosters_out():
    code = "import sys, logging\nfrom bottomline import *\n"
    code += f"print({BOOSTERS | {'kedro'}} & {{*sys.modules}}, logging.root.handlers)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("set() []\n", "")


def test_the_command_s_help_needs_no_data_library():
    code = "import sys\nfrom bottomline.command import main\n"
    code += "main(['init', '--help'], standalone_mode=False)\nprint('numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--target" in done.stdout
    assert done.stdout.endswith("False\n")


@pytest.mark.parametrize("model", [*sorted(BOOSTERS), "extra_trees"])
def test_a_policy_imports_only_its_own_booster(model, tune, payments, boosters_to_decide):
    policy = tune(None, {"n_estimators": 5}, models=[model], n_iter=1).fit(*payments).policy_
    assert boosters_to_decide(policy, payments[0]) == BOOSTERS & {model}


@pytest.mark.filterwarnings("ignore:No proven gain")
@pytest.mark.parametrize(("curved", "needed"), [(False, set()), (True, {"lightgbm"})])
def test_payoff_estimates_import_lightgbm_only_for_trees(
    curved, needed, payments, boosters_to_decide
):
    X, y = payments
    rows = X.assign(loss=np.where(X["risk"] > 1, 900.0, 30.0) if curved else 100.0)
    money = CostBenefitMatrix(false_positive=-20, false_negative="-loss")
    policy = fit_policy("risk", rows, y, scoring=money, known_after=["loss"])
    assert boosters_to_decide(policy, X) == needed


def test_a_policy_whose_booster_is_not_installed_says_so(monkeypatch):
    monkeypatch.delitem(sys.modules, "bottomline.models.learners.catboost", raising=False)
    monkeypatch.setitem(sys.modules, "catboost", None)
    with pytest.raises(InputError, match="Install catboost"):
        load_policy(ROOT / "tests/stored/policy_1/catboost")


def test_fitting_and_reporting_import_only_what_they_train_but_record_every_version(
    payments, tmp_path
):
    payments[0].assign(y=payments[1]).to_parquet(tmp_path / "rows")
    code = """
from sklearn.ensemble import HistGradientBoostingClassifier
X = pd.read_parquet(sys.argv[1])
y, money = X.pop("y"), bl.CostBenefitMatrix(false_positive=-5, false_negative="-amount")
policy = bl.fit_policy("risk", X[:400], y[:400], scoring=money)
bl.evaluate(policy, X[400:], y[400:]).html
policy.save(sys.argv[2])
for given in ({"models": ["lightgbm"]}, {"estimator": HistGradientBoostingClassifier(max_iter=5)}):
    bl.BayesSearchCV(**given, n_iter=1, cv=2, journal=sys.argv[3], verbose=False).fit(X, y)
"""
    paths = [tmp_path / name for name in ("rows", "policy", "journal")]
    assert boosters_imported_by(code, *paths) == {"lightgbm"}
    recorded = load_policy(tmp_path / "policy").metadata.versions
    assert all(recorded[name] == import_module(name).__version__ for name in BOOSTERS)


def test_the_source_imports_what_is_declared_and_needs_all_of_it():
    def names(lines):
        return {canonicalize_name(Requirement(line).name) for line in lines}

    modules = set()
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    installed, required = packages_distributions(), names(PROJECT["dependencies"])
    providers = {
        module: names(installed[module])
        for module in modules - {"bottomline", *sys.stdlib_module_names}
    }
    declared = required | names(FOR_USERS)
    assert [module for module, found in providers.items() if not found & declared] == []
    assert required - set().union(*providers.values()) == set()


def test_every_dependency_has_a_floor():
    assert [line for line in PROJECT["dependencies"] + FOR_USERS if ">=" not in line] == []


def test_the_lock_file_pins_every_dependency_and_holds_no_address():
    lock = (ROOT / "requirements.lock").read_text()
    pins = re.findall(r"^([\w.-]+)==(\S+)", lock, flags=re.MULTILINE)
    for wanted in map(Requirement, PROJECT["dependencies"] + FOR_USERS + EXTRAS["dev"]):
        versions = [version for name, version in pins if name == wanted.name]
        assert versions, wanted
        assert all(version in wanted.specifier for version in versions), wanted
    assert "://" not in lock


def test_installing_leaves_a_user_s_xgboost_alone():
    needed = map(Requirement, PROJECT["dependencies"])
    boosters = [one for one in needed if one.name.startswith("xgboost")]
    assert [(one.name, one.marker) for one in boosters] == [("xgboost", None)]
