"""Writing a new project's files."""

import json
import re
import shutil
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from bottomline.data.columns import is_identifier
from bottomline.data.frames import column
from bottomline.data.labels import Labels
from bottomline.data.reading import TableFile
from bottomline.data.roles import event_dates
from bottomline.data.schema import Schema
from bottomline.data.spelling import unify_spellings
from bottomline.errors import InputError
from bottomline.pipelines.config import literal

PARAMETERS, RAW = "conf/base/parameters.yml", "data/01_raw"
NAMED_AS_CUSTOMER = re.compile(
    r"(?i)id|(customer|cust|client|account|user|patient|member)[\W_]?(id|no|nr|number|key)?"
)
FEWEST_IDS, MOST_ROWS_AN_ID = 50, 20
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
    # A column that cannot be parsed stays text. The run will say which setting it needs.
    parsed = Schema.infer(cells, unused=cells.columns)[1]
    labels = Labels.find(
        unify_spellings(column(parsed, target, "`--target`"), [positive]), positive
    )
    features = parsed.drop(columns=target)
    data = {
        "path": f"{RAW}/{table.path.name}",
        "encoding": None if table.encoding == TableFile.encoding else table.encoding,
        "sheet": table.sheet,
        "target": target,
        "positive": labels.positive,
        "id": _id_column(features),
        "time": next(
            (n for n in event_dates(features, features) if features[n].notna().all()), None
        ),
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


def _id_column(table: pd.DataFrame) -> str | None:
    """Return a column with an id for each row or, failing that, one for each customer's rows."""
    many = max(FEWEST_IDS, len(table) / MOST_ROWS_AN_ID)
    of_rows = (name for name, values in table.items() if values.is_unique and is_identifier(values))
    named = (name for name in table if NAMED_AS_CUSTOMER.fullmatch(name))
    return next(of_rows, None) or next((one for one in named if table[one].nunique() >= many), None)
