"""The service's OpenAPI description, which is made from the live policy's own columns."""

from collections.abc import Iterable
from typing import Any

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.frames import Name
from bottomline.service.deciding import LivePolicy
from bottomline.service.worker import Worker
from bottomline.versions import __version__

MAX_ROWS = 1_000
MAX_EXAMPLES = 5
# Each kind also takes text, as a file's cells are read.
TYPES = {"number": ["number", "string"], "boolean": ["boolean", "string"], "date": ["string"]}
ANY_VALUE = ["string", "number", "boolean"]
ERRORS = {
    "400": "The body is no JSON, or is not one flat object or a list of them.",
    "401": "The token is missing or wrong.",
    "413": "The body is too large, or has too many rows.",
    "422": "A row cannot be used. The message names its column.",
    "503": "The store cannot be written. Nothing was decided, so the request may be sent again.",
}


def description(worker: Worker, *, has_token: bool) -> dict[str, Any]:
    """Return the document of `/openapi.json`."""
    live, columns = worker.live, worker.live.run.rows.columns
    schema, ids = live.policy.schema.columns, [columns.id] * (columns.id is not None)
    outcomes = [schema.get(one) or ColumnSchema(one, "other") for one in worker.outcome_columns]
    outcome = _object(outcomes, [*ids, columns.target])
    if labels := live.policy.problem.labels.classes:
        outcome["properties"][str(columns.target)]["examples"] = [*labels]
    answer: dict[str, Any] = {
        key: {"type": [*_types_of(key), "null"]} for key in live.answer_keys()
    }
    if actions := live.policy.problem.actions:
        answer["decision"] = {"enum": [*actions, *[None] * ("status" in answer)]}
    schemas = {
        "Row": _object(live.columns, [*ids, *live.required]),
        "Decision": {"type": "object", "properties": answer, "required": [*answer]},
        "Outcome": outcome,
        "Error": {"type": "object", "properties": {"error": {"type": "string"}}},
    }
    stored = {"type": "object", "properties": {"stored": {"type": "integer"}}}
    paths = {
        "/decide": _post("Decide a row, or a list of rows.", "Row", _one_or_list("Decision")),
        "/outcomes": _post("Report an outcome, or a list of outcomes.", "Outcome", stored),
        "/health": _get("Name the policy that answers.", security=[]),
        "/metrics": _get("Give counts and times in Prometheus's format."),
    }
    for place, (name, row) in enumerate(_related_rows(live).items(), 1):
        schemas[title := f"RelatedRow{place}"] = row
        paths[f"/tables/{name}"] = _post(f"Add a row to {name}, or a list of rows.", title, stored)
    security = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Bottomline", "version": __version__, "summary": f"Policy {live.name}"},
        "paths": paths,
        "components": {"schemas": schemas} | (security if has_token else {}),
        "security": [{"token": []}] * has_token,
    }


def _related_rows(live: LivePolicy) -> dict[str, Any]:
    """Describe a row of each related table. One that the policy does not read may hold anything."""
    rows = {name: _object((), ()) for name in live.run.related}
    if held := live.progress.tables:
        for table in held.rows.features.tables:
            rows[table.name] = _object(table.columns, held.rows.required_in(table.name))
    return rows


def _object(columns: Iterable[ColumnSchema], required: Iterable[Name | None]) -> dict[str, Any]:
    properties = {}
    for one in columns:
        own: dict[str, Any] = {"type": [*TYPES.get(one.kind, ANY_VALUE), "null"]}
        own |= {"description": "A date or a time, in ISO 8601."} if one.kind == "date" else {}
        own |= {"examples": [*one.categories[:MAX_EXAMPLES]]} if one.closed else {}
        properties[str(one.name)] = own
    return {
        "type": "object",
        "properties": properties,
        "required": [*{*map(str, required)} & properties.keys()],
    }


def _types_of(key: str) -> list[str]:
    is_text = key in ("policy", "status", "history", "decided_by", "next_best")
    if is_text or key.startswith("reason_"):
        return ["string"]
    return ["boolean" if key == "explored" else "number"]


def _one_or_list(name: str) -> dict[str, Any]:
    one = {"$ref": f"#/components/schemas/{name}"}
    return {"oneOf": [one, {"type": "array", "items": one, "maxItems": MAX_ROWS}]}


def _content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _post(summary: str, body: str, answer: dict[str, Any]) -> dict[str, Any]:
    error = _content({"$ref": "#/components/schemas/Error"})
    responses = {"200": {"description": "It is stored.", **_content(answer)}}
    responses |= {code: {"description": text, **error} for code, text in ERRORS.items()}
    request = {"required": True, **_content(_one_or_list(body))}
    return {"post": {"summary": summary, "requestBody": request, "responses": responses}}


def _get(summary: str, **others: Any) -> dict[str, Any]:
    return {"get": {"summary": summary, "responses": {"200": {"description": "OK"}}, **others}}
