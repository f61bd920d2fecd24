"""How far a piece of work has come, in words. It imports no Prefect, since the terminal uses it too."""

import time


class Pace:
    """Time is counted from the first report, so a resumed run is not credited with what it did before."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[int, float]] = {}

    def describe(self, name: str, done: int, total: int) -> str:
        """Such as `regions: 1,200 of 8,000, 4 min left`."""
        now = time.monotonic()
        if name not in self._first or done < self._first[name][0]:
            self._first[name] = done, now
        done_before, started = self._first[name]
        counts = f"{name}: {done:,} of {total:,}"
        if done in (done_before, total):
            return counts
        seconds_each = (now - started) / (done - done_before)
        return f"{counts}, {_duration(seconds_each * (total - done))} left"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
