"""``bottomline init``, which writes a project."""

import json
import keyword
import re
import shlex
import shutil
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from bottomline.data.columns import ColumnSchema, is_identifier, kind_of
from bottomline.data.dates import are_serials
from bottomline.data.frames import column, numbers
from bottomline.data.free_text import is_free_text
from bottomline.data.labels import Labels
from bottomline.data.numeric_labels import NumericLabels
from bottomline.data.reading import TableFile
from bottomline.data.roles import FEW_ENTITIES, event_dates
from bottomline.data.schema import Schema
from bottomline.data.spelling import unify_spellings
from bottomline.data.treatment import control_first, names_a_control
from bottomline.errors import InputError, listing
from bottomline.objectives.quantities import SIGNED
from bottomline.pipelines.config import literal
from bottomline.terminal import plain_errors

PARAMETERS, RAW = "conf/base/parameters.yml", "data/01_raw"
# Names shape only the proposals below, which the user reads. Nothing else goes by them.
NAMED_AS_KEY = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|number|ref))$|[a-z](ID|Id|Key|No|Number)$")
NAMED_AS_DATE = re.compile(r"(?i:date$|^date[\W_]|(^|[\W_])(day|dt|month|period)$|[\W_](at|on)$)")
# A rate or a running total, such as `revenue_per_day` or `cost_to_date`.
NAMED_AS_AMOUNT = re.compile(r"(?i)(^|[\W_])(per|to|a|by)[\W_](date|day|month|period)$")
# Such a date describes the customer, as an age or a tenure does, and not when the row arose.
NAMED_AS_ATTRIBUTE = re.compile(
    r"(?i)birth|born|dob|sign.?up|join|since|regist|enrol|hire|member|expir|open"
)
NAMED_AS_CUSTOMER = re.compile(
    r"(?i)id|(customer|cust|client|account|user|patient|member)[\W_]?(id|no|nr|number|key)?"
)
NAMED_AS_ENTITY = re.compile(
    r"(?i)card|terminal|merchant|device|store|shop|seller|supplier|vendor|agent|customer|client"
    r"|account|user|patient|member|product"
)
NAMED_AS_TREATMENT = re.compile(
    r"(?i)treat|^(arm|variant|offer|promotion|coupon|experiment)$|holdout"
    r"|(test|exp\w*|ab|control|campaign)[\W_]?(group|arm|cell|variant)"
)
# The arms of an experiment are even if the smallest has this share of an equal one's rows.
MAX_ARMS, EVEN = 6, 0.8
MIN_ROWS_PER_ENTITY, MAX_ENTITIES = 1.25, 3
MIN_IDS, MAX_ROWS_PER_ID, MAX_CODES = 50, 20, 10
# A project's files that come from a template, each of which is named after its file.
TEMPLATED = ["pyproject.toml", "{}/__main__.py", "{}/cli.py", "{}/features.py"]
TEMPLATED += ["{}/pipeline_registry.py", "{}/settings.py"]
GITIGNORE = "# Credentials, your rows and every result\nconf/local/*\n!conf/local/.gitkeep\ndata/\n"


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), help="Your table. Without it, an example.")
@click.option("--target", help="The column of outcomes.")
@click.option("--positive", help="Which of two labels is the event to act on.")
@click.option(
    "--outcome",
    type=click.Choice(["class", "number"]),
    help="Which objective to start from. By default, many different numbers are a number.",
)
@click.option(
    "--encoding",
    help="The text file's encoding. UTF-8, UTF-16 and cp1252 are read without this option.",
)
@click.option("--sheet", help="The sheet of a workbook, if several have the target.")
@click.option("--score", help="A column of scores to decide by, in place of a search.")
@click.option(
    "--model",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A fitted model's joblib or pickle file to decide by, in place of a search.",
)
@click.option("--trust", is_flag=True, help="Allow the --model file to be opened, which runs code.")
def init(
    folder: Path,
    data: Path | None,
    target: str | None,
    positive: str | None,
    outcome: str | None,
    encoding: str | None,
    sheet: str | None,
    score: str | None,
    model: Path | None,
    trust: bool,
) -> None:
    """Write a Kedro project to FOLDER."""
    if (data is None) != (target is None) or (
        data is None and (positive or outcome or score or model)
    ):
        raise click.UsageError("Give --data and --target together.")
    if score and model:
        raise click.UsageError("Give either --score or --model.")
    if bool(model) != trust:
        raise click.UsageError("Opening a model runs code, so give --model and --trust together.")
    table = TableFile(data, [target], encoding, sheet, "--data") if data and target else None
    with plain_errors():
        try:
            write_project(folder, table, positive, score or model, outcome)
        except InputError as error:  # There are no parameters yet, so name the options.
            words = re.sub(r"`(?:data\.)?(positive|encoding|sheet)`", r"`--\1`", str(error))
            raise InputError(words) from error
    click.echo(
        f"Wrote the project. Say what a decision is worth in {folder / PARAMETERS}, then run"
    )
    click.echo(f"  cd {shlex.quote(str(folder))} && kedro run")


def write_project(
    folder: Path,
    table: TableFile | None,
    positive: str | None,
    model: str | Path | None,
    outcome: str | None = None,
) -> None:
    """Write a project for a table, or for the bank example. No file is ever overwritten."""
    title = folder.resolve().name
    facts = {"title": title, "package": _package_name(title), "kedro": version("kedro")}
    texts = {one.format(facts["package"]): _render(Path(one).name, **facts) for one in TEMPLATED}
    texts |= {
        f"{facts['package']}/__init__.py": "",
        ".telemetry": "consent: false\n",
        ".gitignore": GITIGNORE,
        "conf/local/.gitkeep": "",
    }
    copies = {name: _shipped(name) for name in ("conf/base/catalog.yml", "conf/logging.yml")}
    if table is None:
        names = (PARAMETERS, f"{RAW}/bank-full.csv.gz", f"{RAW}/README.md")
        copies |= {name: _shipped(name) for name in names}
    else:
        texts[PARAMETERS] = _parameters(table, positive, model, outcome)
        copies[f"{RAW}/{table.path.name}"] = table.path
        if isinstance(model, Path):
            copies[f"{RAW}/{model.name}"] = model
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


def _package_name(title: str) -> str:
    """Return a name for the project's package that hides no installed one."""
    name = "_".join(re.findall(r"[a-z0-9]+", title.lower()))
    is_free = name.isidentifier() and not keyword.iskeyword(name) and name not in ("conf", "data")
    installed = is_free and (found := find_spec(name)) and found.origin
    return name if is_free and not installed else f"my_{name or 'project'}"


def _render(name: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("bottomline.starter"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"literal": literal, "quoted": partial(json.dumps, ensure_ascii=False)}
    return templates.get_template(f"{name}.jinja").render(values)


def _shipped(name: str) -> Path:
    """Return a file of the checkout, of which a wheel carries a copy."""
    in_wheel = Path(__file__).parent / "files"
    return (in_wheel if in_wheel.is_dir() else Path(__file__).parents[3]) / name


def _parameters(
    table: TableFile, positive: str | None, model: str | Path | None, outcome: str | None
) -> str:
    (target,), cells = table.wanted, table.whole()
    # A column that cannot be parsed stays text. The run will say which setting it needs.
    parsed = Schema.infer(cells, plain=[target], unused=cells.columns)[1]
    if serials := [name for name in parsed if name != target and _holds_serials(parsed[name])]:
        parsed = Schema.infer(parsed, plain=[target], dates=serials, unused=cells.columns)[1]
    values = column(parsed, target, "`--target`")
    if outcome == "number" or (outcome is None and positive is None and _is_amount(values)):
        labels: Labels = NumericLabels.of(values, positive)
    else:
        labels = Labels.find(unify_spellings(values, [positive]), positive)
    features = parsed.drop(columns=target)
    dated = event_dates(features, features)
    attributes = [name for name in dated if NAMED_AS_ATTRIBUTE.search(str(name))]
    time = next((n for n in dated if n not in attributes and features[n].notna().all()), None)
    data = {
        "path": f"{RAW}/{table.path.name}",
        "encoding": table.encoding,
        "sheet": table.sheet,
        "target": target,
        "positive": labels.positive,
        "id": _id_column(features),
        "dates": serials or None,
        "time": time,
        "confirmed": None if time else {name: ["time"] for name in attributes} or None,
    }
    given = {key: value for key, value in data.items() if value is not None}
    entities = _entity_columns(features) if data["time"] and model is None else []
    own: dict[str, Any] = {}
    if isinstance(model, Path):
        own = {"path": f"{RAW}/{model.name}", "trust": True}
    elif model is not None:
        own = {"score": column(features, model, "`--score`").name}
    arms = {} if model else _treatment_column(cells.drop(columns=target))
    for name, actions in arms.items():
        click.echo(
            f"The column {name!r} looks like the treatment of an experiment, with the actions "
            f"{listing(actions)}. If it is, follow the comment on `treatment` in the parameters."
        )
    known = {"classes": labels.classes, "model": own, "entities": entities, "arms": arms}
    is_signed = not labels.classes and (numbers(values) < 0).mean() > SIGNED
    return _render("parameters.yml", data=given, is_signed=is_signed, **known)


def _treatment_column(cells: pd.DataFrame) -> dict[str, list[str]]:
    """Return a column whose name or values suggest an experiment, with the control first."""
    for name, values in cells.items():
        if not 2 <= values.nunique() <= MAX_ARMS or values.isna().any():
            continue
        actions = control_first(sorted(map(str, values.unique())))
        has_control = len(actions[0]) > len("false") and names_a_control(actions[0])
        is_even = values.value_counts().min() > EVEN * len(values) / len(actions)
        if (
            NAMED_AS_TREATMENT.search(name)
            or (has_control and is_even)
            or "control" in map(str.lower, actions)
        ):
            return {name: actions}
    return {}


def _holds_serials(values: pd.Series) -> bool:
    """Say whether a column seems to be dates that a spreadsheet has written as numbers."""
    is_named = NAMED_AS_DATE.search(name := str(values.name)) and not NAMED_AS_AMOUNT.search(name)
    return bool(is_named and kind_of(values) == "number" and are_serials(values))


def _is_amount(values: pd.Series) -> bool:
    """Say whether a target is mostly numbers, and has too many to be the codes of classes."""
    found = pd.Series(NumericLabels().recognize(values)).dropna()
    is_varied = found.nunique() > MAX_CODES or (found.nunique() > 2 and (found % 1).any())
    return bool(is_varied and len(found) > len(values) / 2)


def _id_column(table: pd.DataFrame) -> str | None:
    """Return a column with an id for each row or, failing that, one for each customer's rows."""
    many = max(MIN_IDS, len(table) / MAX_ROWS_PER_ID)
    unique = (name for name, values in table.items() if values.is_unique)
    of_rows = (name for name in unique if _is_key(table[name]))
    named = (name for name in table if NAMED_AS_CUSTOMER.fullmatch(name))
    return next(of_rows, None) or next((one for one in named if table[one].nunique() >= many), None)


def _is_key(values: pd.Series) -> bool:
    """Say whether a column whose values all differ names its rows."""
    if NAMED_AS_KEY.search(name := str(values.name)):
        return is_identifier(values) or (values.dtype.kind in "iu" and len(values) >= MIN_IDS)
    # Amounts or dates are still text here if one of their cells cannot be read.
    is_read = ColumnSchema.infer(name, values).kind == kind_of(values)
    return is_read and is_identifier(values) and not is_free_text(values)


def _entity_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns of many ids that recur, whose past may be worth learning from."""

    def is_entity(name: str, values: pd.Series) -> bool:
        is_id = NAMED_AS_KEY.search(name) or NAMED_AS_ENTITY.fullmatch(name)
        if not (is_id or (NAMED_AS_ENTITY.search(name) and kind_of(values) == "text")):
            return False
        return bool(FEW_ENTITIES < values.nunique() <= values.count() / MIN_ROWS_PER_ENTITY)

    return [name for name, values in table.items() if is_entity(name, values)][:MAX_ENTITIES]
