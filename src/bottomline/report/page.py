"""The report: one HTML file that needs no script and no network."""

from typing import Any

import pandas as pd
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from bottomline.report import figures, wording


def render_report(summary: dict[str, Any], trials: pd.DataFrame) -> str:
    """Return the page for a run's summary and its table of trials."""
    templates = Environment(
        loader=PackageLoader("bottomline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"money": wording.money, "number": wording.number}
    templates.filters |= {"percent": wording.percent, "rows": wording.count}
    test = summary["test"]
    ways = {"this policy": test} | {
        wording.way(name): baseline for name, baseline in test["baselines"].items()
    }
    return templates.get_template("report.html").render(
        summary,
        headline=wording.headline(summary),
        rule=wording.rule_sentence(summary),
        about_the_data=wording.data_sentences(summary),
        limits=wording.limit_sentences(summary),
        limit_name=wording.limit_name,
        best_trial=wording.search_sentence(summary),
        blend=wording.blend_sentence(summary),
        rule_names=wording.RULES,
        ways=ways,
        bars=figures.bars([way["gain"] or 0.0 for way in ways.values()]),
        progress=figures.progress(trials),
        learners=_learners(trials),
        record=yaml.safe_dump(
            summary["configuration"], sort_keys=False, allow_unicode=True, default_flow_style=None
        ),
    )


def _learners(trials: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a line for each learner, the winner first."""
    return [
        {
            "name": name,
            "trials": len(own),
            "failed": int((own["state"] == "failed").sum()),
            "dropped": int((own["state"] == "dropped").sum()),
            "share": float(own["weight"].sum()),
            "best": float(own["score"].iloc[0]) if own["score"].notna().any() else None,
            "seconds": round(float(own["time"].sum()), 1),
        }
        for name, own in trials.sort_values(["loss", "trial"]).groupby("param_model", sort=False)
    ]
