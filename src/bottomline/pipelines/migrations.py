"""Reading the catalog of a project that release 0.1.0 made."""

from typing import Any

Catalog = dict[str, Any]

DATASETS, POLICIES = "bottomline.pipelines.datasets.", "bottomline.pipelines.policies."
RESULTS = "bottomline.pipelines.results."
INPUTS = ("SourceDataset", "TestFileDataset", "NewRowsDataset", "JournalDataset")
# The dataset that each of that release's classes wrapped.
WRAPPED = {
    "ParquetDataset": "pandas.ParquetDataset",
    "SpreadsheetDataset": "pandas.CSVDataset",
    "JSONDataset": "json.JSONDataset",
    "PageDataset": "text.TextDataset",
    "ChartDataset": DATASETS + "ChartDataset",
}


def upgraded_catalog(catalog: Catalog, parameters: dict[str, Any], run: str) -> Catalog:
    """Return its entries in their current form, with those that it lacks beside their like."""
    model, scoring, monitoring = (
        parameters.get(name) or {} for name in ("model", "scoring", "monitoring")
    )
    catalog = {name: _upgraded(entry, model, scoring) for name, entry in catalog.items()}
    released = catalog.pop("released_policy")
    opening = {"objective": released.get("objective"), "trust": model.get("trust")}

    def beside(name: str, file: str) -> str:
        like = catalog.get(name, {}).get("filepath", released["filepath"])
        return f"{like.rpartition('/')[0]}/{file}"

    def result(like: str, file: str, dataset: str) -> Catalog:
        entry = {"type": DATASETS + "AtomicDataset", "dataset": WRAPPED[dataset]}
        return entry | {
            "filepath": beside(like, file),
            "history": catalog.get(like, {}).get("history"),
        }

    return {
        "model_file": {"type": DATASETS + "PathDataset", "path": model.get("path")},
        "outcomes": {"type": DATASETS + "PathDataset", "path": monitoring.get("path")},
        "registry": {"type": POLICIES + "RegistryDataset", "path": beside("released", "registry")}
        | {"released": {"path": released["filepath"]}, "name": run, **opening},
        "other_policy": {"type": POLICIES + "OtherPolicyDataset", "path": scoring.get("policy")}
        | (opening | {"trust": scoring.get("trust")}),
        "decision_log": {
            "type": POLICIES + "DecisionLogDataset",
            "path": beside("decisions", "decision_log"),
        },
        "candidate": result("trials", "candidate.txt", "PageDataset") | {"history": None},
        "monitoring_ledger": result("ledger", "monitoring_ledger.csv", "SpreadsheetDataset"),
        "monitoring_summary": result("summary", "monitoring_summary.json", "JSONDataset"),
        "experiment": result("ledger", "experiment.parquet", "ParquetDataset"),
        "model_card": result("report", "model_card.html", "PageDataset"),
        "monitoring_page": result("report", "monitoring.html", "PageDataset"),
    } | catalog


def _upgraded(entry: Any, model: dict[str, Any], scoring: dict[str, Any]) -> Any:
    """Return an entry of one of that release's classes in its current form, and others as is."""
    kind = str(entry.get("type") if isinstance(entry, dict) else "")
    if (name := kind.removeprefix(RESULTS)) in WRAPPED and kind.startswith(RESULTS):
        return entry | {"type": DATASETS + "AtomicDataset", "dataset": WRAPPED[name]}
    if kind == RESULTS + "PolicyDataset":
        return {"trust": model.get("trust")} | entry | {"type": POLICIES + name}
    if kind == RESULTS + "DecisionsDataset":
        return {"format": scoring.get("format")} | entry | {"type": DATASETS + name}
    if kind.startswith(DATASETS) and kind.removeprefix(DATASETS) in INPUTS:
        path = entry.get("filepath") or (entry.get("file") or entry["data"]).get("path")
        return {"type": DATASETS + "PathDataset", "path": path, "metadata": entry.get("metadata")}
    return entry
