"""Writing a new project, for ``bottomline init``."""

import json
import keyword
import re
import shutil
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from jinja2 import Environment, PackageLoader, StrictUndefined

from bottomline.data.frames import column
from bottomline.deploy.related import TableSource
from bottomline.deploy.tables import TableReader
from bottomline.errors import InputError, listing
from bottomline.partitions.sampling import HELD, SAMPLE_SIZE
from bottomline.partitions.sources import Files
from bottomline.partitions.table import Partitions, Running
from bottomline.pipelines.config import literal, own_datasets
from bottomline.starter.proposals import Proposal
from bottomline.starter.related import Sample, propose_related, table_name

PARAMETERS, RAW = "conf/base/parameters.yml", "data/01_raw"
# A project's files that come from a template, each of which is named after its file.
TEMPLATED = ["pyproject.toml", "{}/__main__.py", "{}/cli.py", "{}/features.py"]
TEMPLATED += ["{}/pipeline_registry.py", "{}/settings.py"]
GITIGNORE = "# Credentials, your rows and every result\nconf/local/*\n!conf/local/.gitkeep\ndata/\n"


def write_project(
    folder: Path,
    table: Files | None,
    positive: str | None,
    model: str | Path | None,
    outcome: str | None = None,
    related: Sequence[Path] = (),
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
        texts[PARAMETERS] = _parameters(table, positive, model, outcome, related)
        paths = (Path(table.location.path), *related)
        copies |= {_address(one): one for one in paths if not one.is_dir()}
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
    table: Files,
    positive: str | None,
    model: str | Path | None,
    outcome: str | None,
    related: Sequence[Path],
) -> str:
    target, place, share = str(table.target), Path(table.location.path), 1.0
    if (cells := table.whole(HELD * SAMPLE_SIZE)) is None:
        cells, share = _sample(table.partitions(Running(verbose=True)).surveyed(0))
        click.echo(f"The parameters are proposed from a sample of {len(cells):,} rows.")
    proposal = Proposal.of(cells, target, positive, outcome, has_related=bool(related))
    data = {
        "path": _address(place),
        "encoding": table.encoding,
        "sheet": table.sheet,
        "target": target,
    }
    own: dict[str, Any] = {}
    if isinstance(model, Path):
        own = {"path": f"{RAW}/{model.name}", "trust": True}
    elif model is not None:
        own = {"score": column(proposal.features, model, "`--score`").name}
    entities, arms = [] if own else proposal.entities, {} if "path" in own else proposal.arms
    for name, actions in arms.items():
        click.echo(
            f"The column {name!r} looks like the treatment of an experiment, with the actions "
            f"{listing(actions)}. If it is, follow the comment on `treatment` in the parameters."
        )
    if proposal.empty:
        click.echo(
            f"The target is empty in {proposal.empty:,} rows. Keep those rows, and follow the "
            "comment on them in the parameters."
        )
    return _render(
        "parameters.yml",
        empty=proposal.empty,
        data={key: value for key, value in (data | proposal.data).items() if value is not None},
        model=own,
        classes=proposal.labels.classes,
        is_signed=proposal.is_signed,
        entities=entities,
        arms=arms,
        related=_related(Sample(cells.drop(columns=target), share), related, place),
    )


def _address(path: Path) -> str:
    """Return where a project reads a table. A file is copied into it, and a folder is not."""
    return path.resolve().as_posix() if path.is_dir() else f"{RAW}/{path.name}"


def _sample(table: Any) -> Sample:
    if not isinstance(table, Partitions):
        return Sample(table)
    return Sample(table.pilot.reset_index(drop=True), table.pilot_rows / table.rows)


def _related(main: Sample, paths: Sequence[Path], data: Path) -> dict[str, dict[str, Any]]:
    """Return the settings of each related table, starting with its path."""
    files = {table_name(one): one for one in paths}
    if len({data.name, *(one.name for one in paths)}) <= len(paths) or len(files) < len(paths):
        raise InputError("Two of the tables' files have the same name. Rename one.")
    files = {name + "_table" * (name in own_datasets()): one for name, one in files.items()}
    source = TableSource(Path, TableReader([], "--related"))
    tables = {name: _sample(source.rows(name, one)) for name, one in files.items()}
    proposed = propose_related(main, tables) if tables else {}
    return {name: {"path": _address(files[name])} | one for name, one in proposed.items()}
