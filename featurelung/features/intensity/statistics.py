"""Statistics of sorted values, which are summed in float64 and never copied.

The kernels give a row for each of any number of regions, whose values lie end to end in `ordered`:
those of region k from `starts[k]` to `starts[k + 1]`. No region is empty.
"""

from __future__ import annotations

import numpy as np

from featurelung._jit import inlined, kernel, summing_kernel
from featurelung.features.matrices.formulas import ratio, times_log
from featurelung.features.stack import span
from featurelung.image.bins import MAX_LEVELS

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
ENERGIES = ("energy", "root_mean_square")
SHAPE_OF_HISTOGRAM = (
    "mode",
    "entropy",
    "uniformity",
    "maximum_gradient",
    "maximum_gradient_level",
    "minimum_gradient",
    "minimum_gradient_level",
)
DENSITIES = ("share_below_minus_950", "percentile_15", "share_minus_600_to_minus_250")


@kernel
def statistics(ordered: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return STATISTICS and ENERGIES."""
    features = np.empty((len(starts) - 1, len(STATISTICS) + len(ENERGIES)))
    for region in range(len(features)):
        values = ordered[starts[region] : starts[region + 1]]
        n, low, high = len(values), np.float64(values[0]), np.float64(values[-1])
        p10, p90 = _percentile(values, 10), _percentile(values, 90)
        p25, p75 = _percentile(values, 25), _percentile(values, 75)
        median = _percentile(values, 50)
        mean = _sum(values) / n if high > low else low
        distance, second, third, fourth = _sum_powers(values, mean)
        variance = second / n
        deviation = np.sqrt(variance)
        central = values[count_below(values, p10) : _count_up_to(values, p90)]
        central_distance = _sum_distances(central, ratio(_sum(central), len(central)))
        row = (
            mean,
            variance,
            ratio(third / n, variance * deviation),
            ratio(fourth / n - 3 * variance**2, variance**2),
            median,
            low,
            p10,
            p90,
            high,
            p75 - p25,
            high - low,
            distance / n,
            ratio(central_distance, len(central)),
            _sum_distances(values, median) / n,
            ratio(deviation, mean),
            ratio(p75 - p25, p75 + p25),
            n * (mean**2 + variance),
            np.sqrt(mean**2 + variance),
        )
        for column in range(len(row)):
            features[region, column] = row[column]
    return features


@kernel
def shape_of_histogram(levels: np.ndarray, starts: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return SHAPE_OF_HISTOGRAM for sorted levels, which run from 1, and each region's `Bins`."""
    features = np.empty((len(starts) - 1, len(SHAPE_OF_HISTOGRAM)))
    room = np.empty(MAX_LEVELS + 1, np.int64)
    for region in range(len(features)):
        counts = room[: int(bins[region, 2]) + 1]
        # Counting in place would make each value wait for the one before, so note where each ends.
        for level in range(len(counts)):
            counts[level] = 0
        for index in span(starts, region):
            counts[np.uint16(levels[index])] = index + np.uint64(1)
        end, n = starts[region], starts[region + 1] - starts[region]
        mode = most = 0
        logs = squares = 0.0
        for level in range(1, len(counts)):
            count = counts[level] = max(counts[level] - end, 0)
            end += count
            mode, most = (level, count) if count > most else (mode, most)
            logs += times_log(count)
            squares += np.float64(count) ** 2
        steepest = lowest = _gradient(counts, 1)
        steepest_level = lowest_level = 1
        for level in range(2, len(counts)):
            gradient = _gradient(counts, level)
            if gradient > steepest:
                steepest, steepest_level = gradient, level
            if gradient < lowest:
                lowest, lowest_level = gradient, level
        features[region, 0] = mode
        features[region, 1] = (times_log(n) - logs) / n
        features[region, 2] = squares / n / n
        features[region, 3], features[region, 4] = steepest, steepest_level
        features[region, 5], features[region, 6] = lowest, lowest_level
    return features


@kernel
def densities(ordered: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return DENSITIES for values in HU."""
    features = np.empty((len(starts) - 1, len(DENSITIES)))
    for region in range(len(features)):
        values = ordered[starts[region] : starts[region + 1]]
        n_hazy = _count_up_to(values, -250.0) - count_below(values, -600.0)
        features[region, 0] = count_below(values, -950.0) / len(values)
        features[region, 1] = _percentile(values, 15)
        features[region, 2] = n_hazy / len(values)
    return features


@inlined
def _gradient(counts: np.ndarray, level: int) -> float:
    """Return the central difference, or at the first and the last level the one-sided."""
    below, above = max(level - 1, 1), min(level + 1, len(counts) - 1)
    return (counts[np.uint64(above)] - counts[np.uint64(below)]) * (
        0.5 if above - below == 2 else 1.0
    )


@inlined
def _percentile(ordered: np.ndarray, percent: int) -> float:
    """Return a percentile, interpolated linearly between two values."""
    index, fraction = divmod(percent * (len(ordered) - 1), 100)
    below = np.float64(ordered[index])
    return below + (ordered[index + 1] - below) * fraction / 100 if fraction else below


@inlined
def count_below(ordered: np.ndarray, limit: float) -> int:
    """Return how many values are less than a float64, by a search without a branch to predict."""
    first, length = 0, len(ordered)
    while length > 1:
        half = length >> 1
        first += half * (ordered[np.uint64(first + half - 1)] < limit)
        length -= half
    return first + (ordered[np.uint64(first)] < limit)


@inlined
def _count_up_to(ordered: np.ndarray, limit: float) -> int:
    return count_below(ordered, np.nextafter(limit, np.inf))


@summing_kernel
def _sum(values: np.ndarray) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@summing_kernel
def _sum_distances(values: np.ndarray, centre: float) -> float:
    distance = 0.0
    for index in range(len(values)):
        distance += abs(values[index] - centre)
    return distance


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
