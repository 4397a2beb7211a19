"""Which learner gets the next trial."""

from collections import Counter
from collections.abc import Sequence

from bottomline.search.shortlist import Shortlist
from bottomline.search.spaces import Point, Space
from bottomline.search.trials import Trial

# Claims on the work, beside a learner's share of the blend: for any, and for the best trial's.
LEAST_CLAIM = 0.08
LEADER_S_CLAIM = 0.15


def next_learner(
    space: Space, trials: Sequence[Trial], pending: Sequence[Point], shortlist: Shortlist
) -> int:
    """Return the learner that has had the least work for what it has earned.

    A trial that has not ended, or that failed, counts as the learner's average one.
    """
    places = range(len(space.learners))
    claims = [LEAST_CLAIM for _ in places]
    for entry, weight in shortlist.blend:
        claims[entry.learner] += weight
    if shortlist.best:
        claims[shortlist.best.learner] += LEADER_S_CLAIM
    turns = Counter(map(space.learner_index, [*(trial.point for trial in trials), *pending]))
    counted = [(space.learner_index(trial.point), trial.work) for trial in trials if trial.work]

    def work_for_claim(place: int) -> float:
        works = [work for owner, work in counted if owner == place]
        works = works or [work for _, work in counted] or [1.0]
        return (turns[place] + 0.5) * sum(works) / len(works) / claims[place]

    # A learner with nothing to search has had its one trial.
    searchable = [place for place in places if space.domains[place].params]
    return min(searchable or places, key=work_for_claim)
