"""The manual's code prints what the pages show, its YAML is valid, and nothing is left out."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
import yaml

import bottomline
from bottomline.pipelines.parameters import Parameters, check_parameters

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A block of Python, and the block of output that directly follows it, if there is one.
EXAMPLE = re.compile(
    r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL
)
SESSION = re.compile(r"^```sh\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
STORED_NAME = re.compile(r"\d{4}-\d\d-\d\dT[\d.]+Z")
NUMBER = re.compile(r"(\d+(?:,\d{3})*(?:\.\d+)?)")
# Each Python version gets other versions of the learners, which fit slightly different models.
TOLERANCE = 0.15


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def is_close(shown, printed):
    """Allow the tolerance, or one step in the last decimal place that is shown."""
    decimals = len(shown.partition(".")[2])
    step = 1.5 * 10**-decimals if decimals else 0
    numbers = (float(number.replace(",", "")) for number in (shown, printed))
    return math.isclose(*numbers, rel_tol=TOLERANCE, abs_tol=step)


def same_output(shown, printed):
    """Words and signs must be equal and numbers close. Spacing and line breaks are free."""
    ours, theirs = (NUMBER.split(" ".join(text.split())) for text in (shown, printed))
    return ours[::2] == theirs[::2] and all(map(is_close, ours[1::2], theirs[1::2]))


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("Gain  €1,000.00\nat 0.02", True),
        ("Gain €950.10 at 0.03", True),
        ("Gain €700.00 at 0.02", False),
        ("Gain €1,000.00 at 0.04", False),
        ("Gain €1,000.00 at -0.02", False),
        ("Loss €1,000.00 at 0.02", False),
        ("Gain €1,000.00 at", False),
    ],
)
def test_output_may_differ_only_by_spacing_and_small_amounts(printed, same):
    assert same_output("Gain €1,000.00 at 0.02", printed) == same


@pages_with("python")
def test_the_code_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for code, shown in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        exec(code, names)
        printed = capsys.readouterr().out
        assert same_output(shown, printed), f"{code}\nshows\n{shown}\nbut prints\n{printed}"


@pytest.mark.parametrize("name", ["monthly-cycle", "overrides-and-challengers"])
def test_a_guide_s_commands_run_as_they_are_written(name, preloaded, tmp_path):
    page = ROOT / f"docs/guides/{name}.md"
    (setup,) = blocks(page, "python")
    subprocess.run([preloaded / "python", "-c", setup], cwd=tmp_path, check=True)
    tools = {
        "PATH": f"{preloaded}{os.pathsep}{os.environ['PATH']}",
        "LOKY_MAX_CPU_COUNT": "1",  # Workers take longer to start than these small searches take.
    }
    steps = SESSION.findall(page.read_text(encoding="utf-8"))
    for commands, shown in steps:
        done = subprocess.run(
            ["bash", "-e", "-c", commands.replace(" && ", "\n")],
            cwd=tmp_path,
            env=os.environ | tools,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert done.returncode == 0, done.stdout
        printed = STORED_NAME.sub("(name)", done.stdout).splitlines()
        for line in STORED_NAME.sub("(name)", shown).splitlines():
            assert any(same_output(line, one) for one in printed), (
                f"{line}\nis not in\n{done.stdout}"
            )
    assert len(steps) == len(blocks(page, "sh"))
    assert len([*tmp_path.glob("data/06_models/base/registry/versions/*")]) == 2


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
    page = (ROOT / "docs/reference/parameters.md").read_text(encoding="utf-8")
    keys = {
        f"{name}.{key}"
        for name, section in Parameters.model_fields.items()
        for key in getattr(section.annotation, "model_fields", ())
    }
    assert {*re.findall(r"^\| `(\w+\.\w+)`", page, flags=re.MULTILINE)} == keys


def anchors(page):
    """Return the anchors that a repository browser gives to a page's headings."""
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_in_the_repository():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        text = page.read_text(encoding="utf-8")
        for file, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', text):
            target = page.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {file}#{anchor}")
    assert not broken


def test_the_site_documents_every_public_name_and_loads_nothing_from_outside(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    api = (tmp_path / "reference/api.html").read_text(encoding="utf-8")
    assert [name for name in bottomline.__all__ if f'id="bottomline.{name}"' not in api] == []
    outside = re.compile(r"""(?:\bsrc=|<link[^>]*href=|url\(|@import )["']?(?:https?:)?//""")
    files = [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]
    assert [file for file in files if outside.search(file.read_text(encoding="utf-8"))] == []
