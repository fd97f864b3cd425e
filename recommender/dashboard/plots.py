"""Where the marks of the two plots go, in the units of their SVG. Both have percent on the vertical axis."""

from collections.abc import Callable, Sequence
from itertools import count
from math import sqrt
from typing import NamedTuple

from recommender.store.findings import Bin, CurvePoint

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 322, 14, 184
_FEW = 10


class Tick(NamedTuple):
    at: float
    text: str


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    is_faint: bool
    """It rests on too few cases to be trusted."""
    title: str


class Plot(NamedTuple):
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    dots: list[Dot]


def curve_plot(points: Sequence[CurvePoint]) -> Plot | None:
    """None with fewer than two points."""
    if len(points) < 2:
        return None
    most = max(point.annotations for point in points)
    step = next(size for power in count() for digit in (1, 2, 5) if 5 * (size := digit * 10**power) >= most)
    ticks = range(0, most + step, step)
    x, y = _scale(ticks[-1], _LEFT, _RIGHT), _scale(100, _BOTTOM, _TOP)
    dots = [
        Dot(
            x(annotations),
            y(held_out.f1),
            4,
            held_out.annotated < _FEW,
            f"F1 {held_out.f1:.1f} with {annotations:,} annotations in {documents:,} of the documents",
        )
        for documents, annotations, held_out in points
    ]
    return Plot([Tick(x(tick), f"{tick:,}") for tick in ticks], _percent_ticks(), dots)


def calibration_plot(bins: Sequence[Bin]) -> Plot | None:
    if not bins:
        return None
    x, y, most = _scale(1, _LEFT, _RIGHT), _scale(1, _BOTTOM, _TOP), max(each.suggested for each in bins)
    dots = [
        Dot(
            x(score),
            y(right / suggested),
            round(3 + 7 * sqrt(suggested / most), 1),
            suggested < _FEW,
            f"Scores of about {score:.2f}: {right:,} of {suggested:,} right",
        )
        for score, right, suggested in bins
    ]
    return Plot([Tick(x(tick / 4), f"{tick / 4:g}") for tick in range(5)], _percent_ticks(), dots)


def _percent_ticks() -> list[Tick]:
    return [Tick(_scale(100, _BOTTOM, _TOP)(tick), str(tick)) for tick in range(0, 101, 25)]


def _scale(most: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (end - start) * value / most, 1)
