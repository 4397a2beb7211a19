"""The names, hashes, versions and settings by which a result can be reproduced."""

from collections.abc import Iterator

import yaml
from markupsafe import Markup

from bottomline.report.blocks import Block, Sentence, code, facts, heading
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


def lines(summary: SummaryView, policy_digest: str = "") -> Iterator[tuple[str, Sentence]]:
    """Yield the record. A model card has the ``policy_digest`` too."""
    data, versions, name = summary.data, summary["versions"], summary.policy["name"]
    if name in summary.get("policy_numbers", {}):
        yield "Number of the policy", policy_name(summary, name)
    yield "Name of the policy", name
    tested = policy_digest and f"The policy was tested on {rows(summary.test['rows'])}."
    if "rows_read" in data:
        trained = summary.counted(data["train_rows"], summary.fitted_rows)
        tested = (
            f"Of the {data['rows_read']:,} rows that were read, {data['rows_kept']:,} were kept. "
            f"There are {trained} and {summary.test['rows']:,} "
            "test rows. The test rows played no part in choosing the policy."
        )
    yield "Rows", tested
    yield "SHA-256 of policy.json", policy_digest and code(policy_digest)
    of_sample = " in the sample" * summary.holds_a_sample
    for key, title in DIGESTS.items():
        yield title + of_sample * title.endswith("rows"), data.get(key) and code(data[key])
    yield "Random seed", summary["seed"] is not None and str(summary["seed"])
    yield "Software versions", _listed(versions["evaluation"])
    if versions["search"] and versions["search"] != versions["evaluation"]:
        yield "Software versions when the policy was made", _listed(versions["search"])


def _listed(versions: dict[str, str]) -> str:
    return ", ".join(f"{library} {version}" for library, version in versions.items())


def _render(summary: SummaryView) -> Iterator[Block]:
    yield facts(lines(summary))
    if settings := summary["configuration"]:
        written = yaml.safe_dump(
            settings, sort_keys=False, allow_unicode=True, default_flow_style=None
        )
        yield heading("The configuration")
        yield Markup("<pre>{}</pre>").format(written)


SECTION = Section("versions", render=_render)
