"""Record what every bundled example decides and reports, or compare it with such a record.

A change that should alter no result is checked by recording before it, and comparing after it:

    python -m benchmarks.record before
    python -m benchmarks.record before --check
"""

import contextlib
import difflib
import html
import json
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import pandas as pd
import yaml
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project

from bottomline.command import main as command
from bottomline.data.examples import EXAMPLES

ROOT = Path(__file__).parents[1]
ENVIRONMENTS = ("base", "cancer", "credit", "fraud", "offers", "review", "stock")
ROWS, TRAINING_SHARE, TRIALS, LINES_SHOWN = 6_000, 0.8, 3, 30
# How an example's new rows are scored, where that is not simply by the rule.
SCORING = {
    "fraud": {"reasons": 2},
    "offers": {"explore": 0.2},
    "review": {"budget": {"review": 15}},
    "stock": {"budget": 15_000},
}
TABLES = ("ledger.csv", "decisions.csv", "monitoring_ledger.csv")
FIGURES = ("summary.json", "monitoring.json", "monitoring_summary.json")
PAGES = ("report.html", "model_card.html", "monitoring.html")
# What differs between two runs of the same code.
RUN_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d\d\.\d\d\.\d\d\.\d+Z")
UNSTABLE_KEY = re.compile("seconds|_time$|^policy_numbers$|^created|^date$")
# The policy's digest, a learner's row that ends in its seconds, and the ticks of an axis.
UNSTABLE_TEXT = re.compile(r"^SHA-256 of policy|( \d+){3} \d+\.\d$|^[-\d., ]*$")


@click.command()
@click.argument("folder", type=Path)
@click.argument("environments", nargs=-1, type=click.Choice(ENVIRONMENTS))
@click.option("--check", is_flag=True, help="Compare with the folder, instead of writing to it.")
def main(folder: Path, environments: tuple[str, ...], check: bool) -> None:
    """Train, promote, score and monitor each example on a few thousand rows."""
    differs = False
    for env in environments or ENVIRONMENTS:
        for name, lines in results_of(env).items():
            file = folder / env / f"{name}.txt"
            if not check:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text("\n".join(lines))
                continue
            changes = difflib.unified_diff(file.read_text().split("\n"), lines, n=0, lineterm="")
            changed = [line[:200] for line in changes if line[:2] not in ("--", "++", "@@")]
            click.echo(f"{env} {name}: {len(changed) or 'no'} lines differ")
            click.echo("".join(f"    {line}\n" for line in changed[:LINES_SHOWN]), nl=False)
            differs |= bool(changed)
    sys.exit(differs)


def results_of(env: str) -> dict[str, list[str]]:
    """Run an example in a project of its own, and return the lines of each result."""
    with TemporaryDirectory() as name, contextlib.chdir(folder := Path(name)):
        has_ids = _make_project(env, folder)
        bootstrap_project(folder)
        with contextlib.redirect_stdout(None), warnings.catch_warnings(action="ignore"):
            _run(folder, "__default__")
            command(["promote", "--force"], standalone_mode=False)
            _run(folder, "scoring")
            if has_ids:
                _run(folder, "monitoring")
        readers = {TABLES: _table_lines, FIGURES: _figure_lines, PAGES: _page_lines}
        return {
            name: [RUN_NAME.sub("(run)", line) for line in read(file)]
            for names, read in readers.items()
            for name in names
            for file in folder.glob(f"data/*/base/{name}")
        }


def _make_project(env: str, folder: Path) -> bool:
    """Write the project, whose last rows are the new ones. Say whether its rows have ids."""
    (folder / "conf/local").mkdir(parents=True)
    shutil.copytree(ROOT / "conf/base", folder / "conf/base")
    for name in ("pyproject.toml", ".telemetry"):
        shutil.copy(ROOT / name, folder)
    parameters = yaml.safe_load((ROOT / "conf" / env / "parameters.yml").read_text())
    data = parameters["data"]
    if example := data.pop("example", None):
        rows = EXAMPLES[example].make()
    else:
        rows = pd.read_csv(ROOT / data["path"], sep=None, engine="python", compression="gzip")
    rows = rows.sample(min(ROWS, len(rows)), random_state=0).sort_index()
    old, new = rows[: (cut := int(TRAINING_SHARE * len(rows)))], rows[cut:]
    old.to_csv("old.csv", index=False)
    new.drop(columns=data["target"]).to_csv("new.csv", index=False)
    new.filter([data.get("id"), data["target"]]).to_csv("outcomes.csv", index=False)
    data["path"] = "old.csv"
    parameters["search"] |= {"n_iter": TRIALS, "cv": 2, "n_jobs": 1}
    parameters["scoring"] = parameters.get("scoring", {}) | SCORING.get(env, {})
    parameters["scoring"] |= {"path": "new.csv", "n_jobs": 1}
    parameters["monitoring"] = {"path": "outcomes.csv"}
    (folder / "conf/base/parameters.yml").write_text(yaml.safe_dump(parameters, sort_keys=False))
    return "id" in data


def _run(folder: Path, pipeline: str) -> None:
    session: Any = KedroSession.create(folder)
    with session:
        session.run(pipeline_names=[pipeline])


def _table_lines(file: Path) -> list[str]:
    return pd.read_csv(file).to_csv(index=False, float_format="%.9g").splitlines()


def _figure_lines(file: Path) -> Iterator[str]:
    def lines(path: str, value: Any) -> Iterator[str]:
        if not isinstance(value, dict | list):
            yield f"{path} = {value:.9g}" if isinstance(value, float) else f"{path} = {value!r}"
            return
        for key, one in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
            if not UNSTABLE_KEY.search(str(key)):
                yield from lines(f"{path}.{key}", one)

    return lines("", json.loads(file.read_text()))


def _page_lines(file: Path) -> list[str]:
    """Return a page's text, with a line for each paragraph, heading, chart or row of a table."""
    page = " ".join(re.sub(r"(?s)<style.*?</style>", "", file.read_text()).split())
    blocks = re.split(r"</(?:p|h\d|tr|li|svg|summary|figcaption|caption|dd|div)>", page)
    texts = (" ".join(re.sub("<[^>]*>", " ", one).split()) for one in blocks)
    stable = (text for text in texts if not UNSTABLE_TEXT.search(text))
    return [html.unescape(re.sub(" ([.,:])", r"\1", text)) for text in stable]


if __name__ == "__main__":
    main()
