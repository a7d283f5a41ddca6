"""How much teaching there is time for."""

import math
from dataclasses import dataclass

from tinamou.errors import UsageError

BATCH = 64
MOST_SURVEYED = 20_000  # segments, which are 55 hours of sound
TEST_SHARE = 0.08  # further mixtures, of the groups left out, for each one that is learnt from
FINISHING_S = 20  # for converting the network and writing the report
_SHORTEST, _LONGEST = 0.1, 8  # of the usual schedule. A shorter one leaves most classes unlearnt


@dataclass(frozen=True)
class Schedule:
    """The segments that the teacher scores, the mixtures that it scores, and the student's steps."""

    surveyed: int
    mixtures: int
    steps: int


@dataclass(frozen=True)
class Costs:
    """The seconds that one of each takes on this machine, as busy as it is now."""

    segment_s: float
    mixture_s: float
    step_s: float

    def minutes(self, schedule: Schedule) -> float:
        scoring_s = schedule.surveyed * self.segment_s + (1 + TEST_SHARE) * schedule.mixtures * self.mixture_s
        return (scoring_s + schedule.steps * self.step_s + FINISHING_S) / 60


USUAL = Schedule(surveyed=4000, mixtures=16_000, steps=7000)


def fit_schedule(costs: Costs, segments: int, minutes: float | None, spent_minutes: float = 0) -> Schedule:
    """The usual schedule, or the largest multiple of it that takes no more than `minutes`."""

    def scaled(factor: float) -> Schedule:
        # A small archive is always scored whole, since a rare class may lie in any part of it.
        surveyed = min(segments, round(USUAL.surveyed * max(factor, 0.5)))
        return Schedule(surveyed, round(USUAL.mixtures * factor), round(USUAL.steps * factor))

    if minutes is None:
        return scaled(1)
    factors = (percent / 100 for percent in range(round(100 * _LONGEST), round(100 * _SHORTEST) - 1, -1))
    for schedule in map(scaled, factors):
        if spent_minutes + costs.minutes(schedule) <= minutes:
            return schedule
    least, usual = (math.ceil(spent_minutes + costs.minutes(scaled(factor))) for factor in (_SHORTEST, 1))
    raise UsageError(
        f"{minutes:g} minute(s) are too few to teach a network that hears anything. On this machine, as busy "
        f"as it is now, that takes at least {least}, and the usual schedule takes {usual}. "
        "Give --minutes more, or leave it out."
    )
