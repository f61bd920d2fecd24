"""The geometry of the page's charts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_TICKS = 4


@dataclass(frozen=True)
class Axis:
    """From one round number to another."""

    ticks: list[float]

    @classmethod
    def over(cls, values: Sequence[float], finest: float = 1e-6) -> "Axis":
        low, high = min(values), max(values)
        rough = max((high - low or abs(high) or 1) / _TICKS, finest)
        power = 10 ** math.floor(math.log10(rough))
        step = next(multiple * power for multiple in (1, 2, 5, 10) if multiple * power >= rough)
        first = math.floor(low / step)
        return cls([number * step for number in range(first, max(first + 1, math.ceil(high / step)) + 1)])

    def percent(self, value: float) -> float:
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


@dataclass(frozen=True)
class LineChart:
    name: str  # in the view `curves`
    lines: Mapping[str, Sequence[tuple[int, float]]]  # epochs and values, by the line's name
    across: Axis
    up: Axis

    @classmethod
    def of(cls, name: str, lines: Mapping[str, Sequence[tuple[int, float]]]) -> "LineChart":
        epochs, values = zip(*(point for line in lines.values() for point in line), strict=True)
        return cls(name, lines, Axis.over([0, *epochs], finest=1), Axis.over(values))
