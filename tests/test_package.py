import re
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def test_importing_the_library_is_quiet_and_leaves_kedro_out():
    code = "import sys, logging, bottomline; print('kedro' in sys.modules, logging.root.handlers)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("False []\n", "")


def test_the_lock_file_pins_every_dependency_and_holds_no_address():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    lock = (ROOT / "requirements.lock").read_text()
    pins = re.findall(r"^([\w.-]+)==(\S+)", lock, flags=re.MULTILINE)
    for wanted in map(Requirement, project["dependencies"] + extras):
        versions = [version for name, version in pins if name == wanted.name]
        assert versions, wanted
        assert all(version in wanted.specifier for version in versions), wanted
    assert "://" not in lock


def test_installing_leaves_a_user_s_xgboost_alone():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    boosters = [one for one in map(Requirement, needed) if one.name.startswith("xgboost")]
    assert [(one.name, one.marker) for one in boosters] == [("xgboost", None)]
