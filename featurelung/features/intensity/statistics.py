"""Statistics of sorted values, which are summed in float64 and never copied."""

from __future__ import annotations

import math

import numpy as np

from featurelung._jit import kernel, summing_kernel

STATISTICS = (
    "mean",
    "variance",
    "skewness",
    "kurtosis",
    "median",
    "minimum",
    "percentile_10",
    "percentile_90",
    "maximum",
    "interquartile_range",
    "range",
    "mean_absolute_deviation",
    "robust_mean_absolute_deviation",
    "median_absolute_deviation",
    "coefficient_of_variation",
    "quartile_coefficient_of_dispersion",
)


def statistics(ordered: np.ndarray) -> list[float]:
    """Return the values of STATISTICS."""
    n, low, high = len(ordered), float(ordered[0]), float(ordered[-1])
    p10, p25, median, p75, p90 = (percentile(ordered, p) for p in (10, 25, 50, 75, 90))
    mean = _sum(ordered) / n if high > low else low
    distance, variance, third, fourth = (total / n for total in _sum_powers(ordered, mean))
    central = ordered[
        count_below(ordered, p10) : count_below(ordered, math.nextafter(p90, math.inf))
    ]
    central_distance = _sum_powers(central, ratio(_sum(central), len(central)))[0]
    return [
        mean,
        variance,
        ratio(third, variance**1.5),
        ratio(fourth - 3 * variance**2, variance**2),
        median,
        low,
        p10,
        p90,
        high,
        p75 - p25,
        high - low,
        distance,
        ratio(central_distance, len(central)),
        _sum_powers(ordered, median)[0] / n,
        ratio(variance**0.5, mean),
        ratio(p75 - p25, p75 + p25),
    ]


def percentile(ordered: np.ndarray, percent: int) -> float:
    """Return a percentile, interpolated linearly between two values."""
    index, fraction = divmod(percent * (len(ordered) - 1), 100)
    below = float(ordered[index])
    return below + (float(ordered[index + 1]) - below) * fraction / 100 if fraction else below


@kernel
def count_below(ordered: np.ndarray, limit: float) -> int:
    """Return how many values are less than a float64; `searchsorted` would convert them all."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < limit else (low, middle)
    return low


def ratio(numerator: float, denominator: float) -> float:
    """Divide; a ratio over zero is 0."""
    return numerator / denominator if denominator else 0.0


@summing_kernel
def _sum(values: np.ndarray) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@summing_kernel
def _sum_powers(values: np.ndarray, centre: float) -> tuple[float, float, float, float]:
    """Sum the distances from the centre, and the deviations' second, third and fourth powers."""
    distance = second = third = fourth = 0.0
    for index in range(len(values)):
        deviation = values[index] - centre
        square = deviation * deviation
        distance += abs(deviation)
        second += square
        third += square * deviation
        fourth += square * square
    return distance, second, third, fourth
