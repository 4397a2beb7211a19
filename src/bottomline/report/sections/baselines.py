"""What each baseline, and each rule that was considered, would have earned."""

from collections.abc import Iterator

from markupsafe import Markup

from bottomline.data.frames import finite
from bottomline.ledger.mixtures import Strategy, averaged
from bottomline.objectives.metrics import MetricObjective, defined, reads_probabilities
from bottomline.report.blocks import Block, Column, heading, note, stacked, table
from bottomline.report.description import RULES
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import capitalized, number, percent
from bottomline.report.section import Section
from bottomline.report.sections.quantities import quantity_figures, quantity_sums
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView


def strategy_figures(evaluation: Evaluation, actions: Strategy) -> Figures:
    """Return the figures of the policy's decisions, or of any others."""
    ledger, problem = evaluation.ledger, evaluation.problem
    probability = ledger.prediction.probability
    # Only the policy has probabilities, which some scores read.
    scored = actions is evaluation.actions or not reads_probabilities(problem.objective)
    flagged = None
    if evaluation.binary:
        flagged = averaged(lambda one: evaluation.count(one != 0), actions)
    return {
        "flagged": flagged,
        "flagged_share": None if flagged is None else flagged / evaluation.count(True),
        "quantity": quantity_figures(quantity_sums(evaluation, actions)),
        "keeps_limits": ledger.satisfies(actions, problem.constraints),
        "score": averaged(lambda one: defined(evaluation.scorer, one, probability), actions)
        if scored
        else None,
        "payoff": finite(ledger.payoffs(actions).sum()),
        **ledger.gain(actions, ledger.always(ledger.best_constant)),
        "gain_over_yardstick": ledger.gain(actions, evaluation.baseline)["gain"],
    }


def _baselines(evaluation: Evaluation) -> Figures:
    return {key: strategy_figures(evaluation, one) for key, one in strategies_of(evaluation)}


def strategies_of(evaluation: Evaluation) -> Iterator[tuple[str, Strategy]]:
    """Yield each baseline's key in the summary, with its decisions."""
    ledger, problem, objective = evaluation.ledger, evaluation.problem, evaluation.problem.objective
    if evaluation.current is not None:
        yield "today", evaluation.current
    is_scored = isinstance(objective, MetricObjective) or objective.score_needs_proba
    if is_scored and problem.actions:
        return
    if evaluation.by_forecast is not None:
        yield "forecast", evaluation.by_forecast
    if evaluation.no_model:
        yield "no_model", evaluation.no_model.best
    for constant in ledger.constants:
        yield f"always_{problem.space.name_of(constant)}", ledger.always(constant)
    if problem.space.predicts_labels:
        yield "likeliest", ledger.prediction.within_rules(ledger.prediction.probability.argmax(1))


def _rules(evaluation: Evaluation) -> list[Figures]:
    """Return what each rule earns here. All were fitted, and one was chosen, on training rows."""
    validation, chosen = evaluation.policy.metadata.validation, evaluation.policy.rule.name
    return [
        {"rule": rule.name, "threshold": rule.to_dict()["threshold"], "chosen": rule.name == chosen}
        | strategy_figures(evaluation, evaluation.under(rule))
        # A budget goes by the expected payoffs, whatever the rule.
        for rule in (validation.rules if validation and not evaluation.deployment.read else [])
    ]


def _render_baselines(summary: SummaryView) -> Iterator[Block]:
    objective, history = summary.objective, summary.policy.get("history")
    reads_past = history and history["gap"] and not summary.test.get("experiment")
    past = " or with each entity's own past" if reads_past else ""
    yield heading("The policy compared with each baseline")
    yield _comparison(summary, "Decisions made by", summary.strategies)
    yield note(
        not summary.is_priced
        and f"The score is that of the objective ({objective['name']}), and {summary.better} is "
        "better.",
        summary.test["no_model"]
        and "The no-model baseline is whichever earns most, within the same constraints and "
        "budget, of the constant decisions and of going by expected payoff with the same "
        f"prediction for every row{past}. Rows that tie share any scarce action evenly.",
        objective.get("quantity")
        and "The constant quantity is the one that turned out best on these rows, and a row gets "
        "the nearest quantity that it allows.",
    )


def _render_rules(summary: SummaryView) -> Iterator[Block]:
    lines = []
    for one in summary.test["rules"]:
        at = "" if one["threshold"] is None else f", set at {number(one['threshold'])}"
        name = capitalized(RULES[one["rule"]]) + at + " (in use)" * one["chosen"]
        lines.append(one | {"name": name})
    if not summary.objective["has_rule"]:
        absent = "This objective does not define one."
        lines.append({"name": stacked(capitalized(RULES["objective"]), absent)})
    compared = [
        f"On those rows, {RULES[one['rule']]} earned {summary.money(abs(one['advantage']))} "
        f"{'less' if one['advantage'] < 0 else 'more'} than the expected-value rule, with a "
        f"standard error of {summary.money(one['standard_error'])}."
        for one in summary["validation"]["comparison"][1:]
    ]
    yield heading("The decision rules that were considered")
    yield _comparison(summary, "Decision rule", lines)
    yield note(
        f"All the rules use the same probabilities. They were tuned on the {summary.fitted_rows}, "
        "and the choice between them was made there too.",
        *compared,
        bool(compared)
        and "By default, the expected-value rule is used unless another rule clearly earns more.",
    )


def _comparison(summary: SummaryView, title: str, lines: list[Figures]) -> Markup:
    def name(line: Figures) -> str:
        violates = not (line.get("keeps_limits", True) or line.get("chosen"))
        budget = " or the budget" if summary.test.get("budget") else ""
        return stacked(line["name"], violates and f"Violates the constraints{budget}")

    return table(
        lines,
        Column(title, name),
        Column("Rows flagged", "flagged_share", percent, "minor"),
        Column("Payoff", "payoff", summary.money),
        Column("Gain", "gain_over_yardstick", summary.money, bars=True),
        *[Column("Score", "score", number)] * (not summary.is_priced),
    )


SECTIONS = (
    Section("baselines", _baselines, _render_baselines),
    Section("rules", _rules, _render_rules),
)
