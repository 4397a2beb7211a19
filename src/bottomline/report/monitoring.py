"""A scoring run's figures in plain words."""

from typing import Any

from bottomline.decisions.statuses import DECIDED
from bottomline.report.findings import drift_sentence
from bottomline.report.numbers import count, money, percent


def scoring_sentences(figures: dict[str, Any], currency: str | None) -> list[str]:
    """Say what was decided and by which policy, what has drifted, and what it earned."""
    lines = [
        f"The policy {figures['policy']} decided {figures['rows']:,} rows of {figures['source']}."
    ]
    for status, rows in figures["statuses"].items():
        if status != DECIDED:
            lines.append(f"  not decided ({status}): {rows:,}")
    for one in figures["actions"]:
        before = one["training_share"]
        shift = "" if before is None else f", against {percent(before)} in training"
        lines.append(f"  {one['action']!r}: {count(one['rows'])} ({percent(one['share'])}{shift})")
    if figures["expected_payoff"] is not None:
        lines.append(f"Their expected payoff is {money(figures['expected_payoff'], currency)}.")
    if figures["training_rows"]:
        lines.append(
            f"Of these, {figures['training_rows']:,} are training rows. What the policy earns on "
            "them proves no gain, and is not counted."
        )
    if known := figures["with_outcomes"]:
        real, foreseen = (money(known[key], currency) for key in ("payoff", "expected_payoff"))
        rows = known["rows"]
        lines.append(
            f"The {rows:,} rows with outcomes earned {real}, where {foreseen} was expected."
        )
    if figures["drift"]:
        lines.append(drift_sentence(figures["drift"]))
    return lines
