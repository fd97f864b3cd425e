"""Means over seeds with their confidence intervals, and whether two settings really differ."""

from collections.abc import Mapping, Sequence
from math import sqrt
from statistics import fmean, variance
from typing import Literal

from msgspec import Struct
from scipy.stats import t

Results = dict[str, float]
"""The F1 of one run, by the name of the measure."""


class Estimate(Struct, frozen=True):
    mean: float
    margin: float
    """Half of the 95% interval."""


class Measured(Struct, frozen=True):
    seeds: list[float]
    f1: Estimate
    gain: Estimate | None
    """Over the first row."""
    verdict: Literal["better", "worse", "no clear difference"] | None


def estimate(values: Sequence[float]) -> Estimate:
    """By Student's t. Needs two values or more."""
    margin = t.ppf(0.975, len(values) - 1) * sqrt(variance(values) / len(values))
    return Estimate(round(fmean(values), 2), round(float(margin), 2))


def summarise(rows: Mapping[str, Sequence[Results]]) -> dict[str, dict[str, Measured]]:
    """Runs with the same seed share their starting weights and order, so gains are taken seed by seed."""
    first = next(iter(rows.values()))

    def measure(runs: Sequence[Results], name: str) -> Measured:
        values = [run[name] for run in runs]
        if runs is first or name not in first[0]:
            return Measured(values, estimate(values), None, None)
        gain = estimate([value - base[name] for value, base in zip(values, first, strict=True)])
        if abs(gain.mean) <= gain.margin:
            return Measured(values, estimate(values), gain, "no clear difference")
        return Measured(values, estimate(values), gain, "better" if gain.mean > 0 else "worse")

    return {row: {name: measure(runs, name) for name in runs[0]} for row, runs in rows.items()}


def describe_summary(summary: Mapping[str, Mapping[str, Measured]]) -> str:
    width, lines = max(map(len, summary)), []
    for name in dict.fromkeys(name for row in summary.values() for name in row):
        lines += ["", f"F1 of {name}, with 95% intervals"]
        for row, found in ((row, measures[name]) for row, measures in summary.items() if name in measures):
            gain = f"  {found.gain.mean:+6.2f} ± {found.gain.margin:<5.2f}  {found.verdict}" if found.gain else ""
            lines.append(f"  {row:<{width}}  {found.f1.mean:6.2f} ± {found.f1.margin:<5.2f}{gain}".rstrip())
    return "\n".join(lines[1:])
