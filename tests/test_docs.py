"""The manual's code runs, its YAML is valid, and its links and keys are all there."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest
import yaml

from bottomline.pipelines.parameters import Parameters, check_parameters

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_the_code_runs(page, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {"__name__": "page"})


@pytest.mark.parametrize("file", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem)
def test_the_notebook_runs_in_a_kernel_and_shows_a_report(file, tmp_path):
    cells = nbclient.execute(nbformat.read(file, 4), cwd=str(tmp_path)).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert sum("<iframe" in one.get("data", {}).get("text/html", "") for one in outputs) == 1
    assert not [one for one in outputs if "Warning" in one.get("text", "")]


@pages_with("yaml")
def test_the_parameters_are_valid(page):
    base = yaml.safe_load((ROOT / "conf/base/parameters.yml").read_text())
    for block in blocks(page, "yaml"):
        check_parameters(base | yaml.safe_load(block))


def test_every_parameter_is_documented():
    page = (ROOT / "docs/parameters.md").read_text(encoding="utf-8")
    keys = {
        f"{name}.{key}"
        for name, section in Parameters.model_fields.items()
        for key in getattr(section.annotation, "model_fields", ())
    }
    assert {*re.findall(r"^\| `(\w+\.\w+)`", page, flags=re.MULTILINE)} == keys


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            text = (page.parent / (file or page.name)).read_text("utf-8", "replace").lower()
            heading = f"# {anchor.replace('-', ' ')}\n"
            assert not anchor or heading in re.sub("[',]", "", text), (page.name, anchor)
