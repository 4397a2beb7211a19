"""Writing a new project's files."""

import json
import shutil
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from bottomline.data.frames import column
from bottomline.data.labels import Labels
from bottomline.data.reading import TableFile
from bottomline.data.typist import Typist, spelt_alike
from bottomline.errors import InputError
from bottomline.models.columns import is_identifier
from bottomline.pipelines.config import literal

PARAMETERS, RAW = "conf/base/parameters.yml", "data/01_raw"
PYPROJECT = """\
[tool.kedro]
package_name = "bottomline"
project_name = {name}
kedro_init_version = "{kedro}"
source_dir = "."
"""
GITIGNORE = "# Credentials, your rows and every result\nconf/local/*\n!conf/local/.gitkeep\ndata/\n"


def write_project(folder: Path, table: TableFile | None, positive: str | None) -> None:
    """Write a project for a table, or for the bank example. No file is ever overwritten."""
    name = json.dumps(folder.resolve().name, ensure_ascii=False)
    texts = {
        "pyproject.toml": PYPROJECT.format(name=name, kedro=version("kedro")),
        ".telemetry": "consent: false\n",
        ".gitignore": GITIGNORE,
        "conf/local/.gitkeep": "",
    }
    copies = {name: _shipped(name) for name in ("conf/base/catalog.yml", "conf/logging.yml")}
    if table is None:
        names = (PARAMETERS, f"{RAW}/bank-full.csv.gz", f"{RAW}/README.md")
        copies |= {name: _shipped(name) for name in names}
    else:
        texts[PARAMETERS] = _parameters(table, positive)
        copies[f"{RAW}/{table.path.name}"] = table.path
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a new folder.")
    for name in texts | copies:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists, and is left as it is. Name a new folder.")
    for name in texts | copies:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name in texts:
            (folder / name).write_text(texts[name], encoding="utf-8")
        else:
            shutil.copyfile(copies[name], folder / name)


def _shipped(name: str) -> Path:
    """Return a file of the checkout, of which a wheel carries a copy."""
    in_wheel = Path(__file__).parent / "files"
    return (in_wheel if in_wheel.is_dir() else Path(__file__).parents[3]) / name


def _parameters(table: TableFile, positive: str | None) -> str:
    (target,), cells = table.wanted, table.whole()
    outcomes = Typist({})(column(cells, target, "`--target`").to_frame())[target]
    labels = Labels.find(spelt_alike(outcomes, [positive]), positive)
    data = {
        "path": f"{RAW}/{table.path.name}",
        "encoding": None if table.encoding == TableFile.encoding else table.encoding,
        "sheet": table.sheet,
        "target": target,
        "positive": labels.positive,
        "id": next((name for name, values in cells.items() if _names_rows(values)), None),
    }
    templates = Environment(
        loader=PackageLoader("bottomline.starter", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"literal": literal, "quoted": partial(json.dumps, ensure_ascii=False)}
    given = {key: value for key, value in data.items() if value is not None}
    return templates.get_template("parameters.yml.jinja").render(data=given, classes=labels.classes)


def _names_rows(cells: pd.Series) -> bool:
    try:
        return cells.is_unique and is_identifier(Typist({})(cells.to_frame()).iloc[:, 0])
    except InputError:
        return False  # The run will say which setting the column needs.
