"""Charts over time as inline SVG, of a fixed size however long the trace is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import NDArray

Span = tuple[float, float, float]  # from, to, and the level that it adds meanwhile
Values = NDArray[np.float64]

_BINS = 400
_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 10, 860, 180
# Okabe and Ito's palette, which stays distinct under colour blindness.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#c9bd2a", "#888888")
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))

STYLE = """figure { margin: 1.5rem 0; } figcaption { font-weight: 600; }
svg { width: 100%; min-width: 36rem; display: block; } svg text { fill: currentColor; font-size: 13px; }
.legend { display: flex; flex-wrap: wrap; gap: 0 1.2rem; list-style: none; margin: 0; padding: 0; font-size: .9rem; }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .35em; }"""


def running_total(spans: Sequence[Span], end: float) -> Values:
    """The spans' level, integrated up to each edge of the bins."""
    if not spans:
        return np.zeros(_BINS + 1)
    starts, stops, levels = np.array(spans, dtype=float).T
    times, steps = np.concatenate([starts, stops]), np.concatenate([levels, -levels])
    order = np.argsort(times, kind="stable")
    areas = np.cumsum(steps[order])[:-1] * np.diff(times[order])
    return np.asarray(np.interp(np.linspace(0, end, _BINS + 1), times[order], np.concatenate([[0], np.cumsum(areas)])))


def mean_levels(spans: Sequence[Span], end: float) -> Values:
    return np.maximum(0, np.diff(running_total(spans, end)) * _BINS / end).round(6)


@dataclass(frozen=True)
class Series:
    name: str
    values: Values
    is_stacked: bool = False  # an area on top of the areas before it; otherwise a line


@dataclass(frozen=True)
class Chart:
    title: str
    series: Sequence[Series]
    end: float

    def html(self) -> str:
        stack, layers = np.zeros(_BINS), []
        for series in self.series:
            below = stack if series.is_stacked else None
            stack = stack + series.values if series.is_stacked else stack
            layers.append((stack if series.is_stacked else series.values, below))
        highest = max((float(values.max()) for values, _ in layers), default=0.0) or 1.0
        top = math.ceil(highest / _round_step(highest / 4)) * _round_step(highest / 4)
        drawn = []
        for number, (values, below) in enumerate(layers):
            colour, points = _COLOURS[number % len(_COLOURS)], _points(values / top)
            if below is None:
                drawn.append(
                    f'<polyline points="{" ".join(points)}" fill="none" stroke="{colour}" stroke-width="1.6"/>'
                )
            else:
                drawn.append(f'<polygon points="{" ".join(points + _points(below / top)[::-1])}" fill="{colour}"/>')
        axes = _value_axis(top, _round_step(highest / 4)) + _time_axis(self.end)
        return _figure(self.title, [series.name for series in self.series], axes + "".join(drawn))


def scatter(title: str, unit: str, groups: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    """Each group's dots are larger than those of the group before it."""
    widest, highest = (max(point[axis] for each in groups.values() for point in each) or 1.0 for axis in (0, 1))
    top = math.ceil(highest / _round_step(highest / 4)) * _round_step(highest / 4)
    dots = (
        f'<circle cx="{_LEFT + _WIDTH * x / widest:.1f}" cy="{_TOP + _HEIGHT * (1 - y / top):.1f}" '
        f'r="{2 + 1.3 * number:g}" fill="{_COLOURS[number]}"/>'
        for number, points in enumerate(groups.values())
        for x, y in points
    )
    axes = _value_axis(top, _round_step(highest / 4)) + _bottom_axis(widest, unit)
    return _figure(title, list(groups), axes + "".join(dots))


def _figure(title: str, names: Sequence[str], drawing: str) -> str:
    legend = (
        f'<li><i style="background:{_COLOURS[number % len(_COLOURS)]}"></i>{escape(name)}</li>'
        for number, name in enumerate(names)
    )
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><ul class="legend">{"".join(legend)}</ul>'
        f'<div class="wide"><svg viewBox="0 0 960 235" role="img" aria-label="{escape(title)}">'
        f"{drawing}</svg></div></figure>"
    )


def _points(shares: Values) -> list[str]:
    across = np.linspace(_LEFT, _LEFT + _WIDTH, len(shares))
    return [f"{x:.1f},{_TOP + _HEIGHT * (1 - share):.1f}" for x, share in zip(across, shares, strict=True)]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)


def _value_axis(top: float, step: float) -> str:
    marks = []
    for number in range(round(top / step) + 1):
        y = _TOP + _HEIGHT * (1 - number * step / top)
        marks.append(
            f'<path d="M{_LEFT},{y:.1f}h{_WIDTH}" stroke="#8884"/>'
            f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{number * step:,.7g}</text>'
        )
    return "".join(marks)


def _time_axis(end: float) -> str:
    unit, seconds = next((each for each in _TIME_UNITS if end >= 3 * each[1]), _TIME_UNITS[-1])
    return _bottom_axis(end / seconds, unit)


def _bottom_axis(end: float, unit: str) -> str:
    step, bottom = _round_step(end / 10), _TOP + _HEIGHT
    marks = [
        f'<text x="{_LEFT + _WIDTH * number * step / end:.1f}" y="{bottom + 18}" text-anchor="middle">'
        f"{number * step:g}</text>"
        for number in range(int(end / step) + 1)
    ]
    return "".join(marks) + f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 38}" text-anchor="middle">{unit}</text>'
