"""What a topic of the report consists of. ``contents.py`` lists them all."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from bottomline.report.blocks import Block, note
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import rows
from bottomline.report.view import SummaryView


class Section(NamedTuple):
    """One topic: how its figures are worked out, and how they are shown.

    ``figures`` gives what the summary's ``test`` holds under ``key``, and gives None or an empty
    list where the topic does not apply. Without it, the key is one that the summary has anyway.
    ``render`` is called only if the summary holds something under the key, and sees nothing but the
    summary, so the page cannot disagree with ``summary.json``.
    """

    key: str
    figures: Callable[[Evaluation], Any] | None = None
    render: Callable[[SummaryView], Iterable[Block]] | None = None

    def blocks(self, summary: SummaryView) -> list[Block]:
        """Return what the page shows of this topic."""
        held = summary.test.get(self.key, summary.get(self.key))
        blocks = [*self.render(summary)] if self.render and held not in (None, [], {}) else []
        sample = summary.test.get("sample")
        if blocks and self.figures and sample and self.key not in sample["summed"]:
            drawn = rows(sample["rows"], "test")
            blocks.append(note(f"These figures are estimates from a weighted sample of {drawn}."))
        return blocks


class Chapter(NamedTuple):
    """Sections under one title. ``title_without_money`` is for an objective that has no payoffs."""

    name: str
    title: str
    sections: Sequence[Section]
    title_without_money: str | None = None


class Finding(NamedTuple):
    """A check of the rows, and what it found. A ``caution`` is repeated beside the headline."""

    check: str
    found: str
    caution: bool = False
