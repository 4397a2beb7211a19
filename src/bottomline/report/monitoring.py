"""A scoring run's figures in plain words."""

from typing import Any

from bottomline.errors import listing
from bottomline.report.wording import count, money, percent


def scoring_sentences(figures: dict[str, Any]) -> list[str]:
    """Say what was decided and by which policy, what has drifted, and what it earned."""
    lines = [
        f"The policy {figures['policy']} decided {figures['rows']:,} rows of {figures['source']}."
    ]
    for one in figures["actions"]:
        before = one["training_share"]
        shift = "" if before is None else f", against {percent(before)} in training"
        lines.append(f"  {one['action']!r}: {count(one['rows'])} ({percent(one['share'])}{shift})")
    if figures["expected_payoff"] is not None:
        lines.append(f"Their expected payoff is {money(figures['expected_payoff'])}.")
    if known := figures["with_outcomes"]:
        lines.append(
            f"The {known['rows']:,} rows with outcomes earned {money(known['payoff'])}, where "
            f"{money(known['expected_payoff'])} was expected."
        )
    if drifted := [one["column"] for one in figures["drift"] if one["drifted"]]:
        lines.append(f"Drifted from the training rows: {listing(drifted)}.")
    elif figures["drift"]:
        lines.append("No column has clearly drifted from the training rows.")
    return lines
