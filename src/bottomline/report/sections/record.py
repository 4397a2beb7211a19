"""The names, hashes, versions and settings by which a result can be reproduced."""

from collections.abc import Iterator

import yaml
from markupsafe import Markup

from bottomline.report.blocks import Block, code, facts, heading
from bottomline.report.numbers import rows
from bottomline.report.section import Section
from bottomline.report.summary import policy_name
from bottomline.report.view import SummaryView

DIGESTS = {
    "file_sha256": "SHA-256 of the data file",
    "test_file_sha256": "SHA-256 of the test file",
    "sha256": "Hash of the kept rows",
    "test_sha256": "Hash of the test rows",
}


def table_of(summary: SummaryView, policy_digest: str | None = None) -> Markup:
    """Return the record. A model card has the ``policy_digest`` too."""
    data, versions, name = summary.data, summary["versions"], summary.policy["name"]
    tested = policy_digest and f"The policy was tested on {rows(summary.test['rows'])}."
    if "rows_read" in data:
        tested = (
            f"Of the {data['rows_read']:,} rows that were read, {data['rows_kept']:,} were kept. "
            f"There are {data['train_rows']:,} {summary.fitted_rows} and {summary.test['rows']:,} "
            "test rows. The test rows played no part in choosing the policy."
        )
    now, then = (
        ", ".join(f"{library} {version}" for library, version in (versions[key] or {}).items())
        for key in ("evaluation", "search")
    )
    return facts(
        [
            (
                "Number of the policy",
                name in summary.get("policy_numbers", {}) and policy_name(summary, name),
            ),
            ("Name of the policy", name),
            ("Rows", tested),
            ("SHA-256 of policy.json", policy_digest and code(policy_digest)),
            *((title, code(data[key])) for key, title in DIGESTS.items() if data.get(key)),
            ("Random seed", summary["seed"] is not None and str(summary["seed"])),
            ("Software versions", now),
            (
                "Software versions when the policy was made",
                versions["search"] != versions["evaluation"] and then,
            ),
        ]
    )


def _render(summary: SummaryView) -> Iterator[Block]:
    yield table_of(summary)
    if settings := summary["configuration"]:
        written = yaml.safe_dump(
            settings, sort_keys=False, allow_unicode=True, default_flow_style=None
        )
        yield heading("The configuration")
        yield Markup("<pre>{}</pre>").format(written)


SECTION = Section("versions", render=_render)
