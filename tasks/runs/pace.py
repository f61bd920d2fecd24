"""Says how long training will take, from how long its first steps took on this very machine."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ..build.step import Report

_WARM_STEPS = 2  # which make kernels and fill caches, and are not timed
_TIMED_STEPS = 3
_TIMED_SECONDS = 5.0
_PHASES = {"xe": "Cross-entropy training", "scst": "Self-critical training"}
log = logging.getLogger(__name__)


@dataclass
class Pace:
    """A `Report` that passes everything on, and logs one estimate for each phase."""

    report: Report
    clock: Callable[[], float] = time.monotonic
    _times: dict[str, list[float]] = field(default_factory=dict)  # when each of a phase's first steps ended
    _announced: set[str] = field(default_factory=set)

    def __call__(self, phase: str, done: int, steps: int) -> None:
        self.report(phase, done, steps)
        if phase in self._announced:
            return
        self._times.setdefault(phase, []).append(self.clock())
        timed = self._times[phase][_WARM_STEPS - 1 :]
        if len(timed) > _TIMED_STEPS and (timed[-1] - timed[0] >= _TIMED_SECONDS or 4 * done >= steps):
            self._announced.add(phase)
            seconds = (timed[-1] - timed[0]) / (len(timed) - 1) * (steps - done)
            log.info("%s will take about %s more, not counting validation", _PHASES[phase], in_words(seconds))


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length)} {unit}"
    return f"{max(2, round(seconds))} seconds"
