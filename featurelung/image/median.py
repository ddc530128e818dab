"""An exact median filter for floats and any odd window, which OpenCV lacks above 5x5.

A merging network of minima and maxima runs on whole strips of pixels at once, so the compiler
vectorises it. Neighbouring windows share their sorted columns and merged groups of columns.
"""

from __future__ import annotations

from functools import cache, reduce
from itertools import zip_longest

import numpy as np

from featurelung._jit import kernel

_STRIP = 240

# A value is a node of the network, read this many pixels to the right.
_Value = tuple[int, int]


def median_filter(padded: np.ndarray, window: int) -> np.ndarray:
    """Return the median of each window that fits wholly in a float32 image."""
    program, n_slots = _compile(window)
    return _run(np.require(padded, np.float32, ["C", "W"]), window, program, n_slots)


class _Network:
    """Nodes 0 to window - 1 are the window's rows; each comparison adds its minimum and maximum."""

    def __init__(self, window: int) -> None:
        self.window = window
        self.comparisons: dict[tuple[_Value, _Value], int] = {}

    def compare(self, first: _Value, second: _Value) -> list[_Value]:
        # The same comparison further right is the same node at another offset.
        shift = min(first[1], second[1])
        key = (first[0], first[1] - shift), (second[0], second[1] - shift)
        node = self.comparisons.setdefault(key, self.window + 2 * len(self.comparisons))
        return [(node, shift), (node + 1, shift)]

    def merge(self, first: list[_Value], second: list[_Value]) -> list[_Value]:
        """Batcher's odd-even merge."""
        if not first or not second:
            return first or second
        if len(first) == len(second) == 1:
            return self.compare(first[0], second[0])
        even, odd = self.merge(first[::2], second[::2]), self.merge(first[1::2], second[1::2])
        merged = even[:1]
        for pair in zip_longest(odd, even[1:]):
            merged += [value for value in pair if value] if None in pair else self.compare(*pair)
        return merged

    def merge_all(self, runs: list[list[_Value]]) -> list[_Value]:
        if len(runs) < 2:
            return runs[0] if runs else []
        half = 1 << (len(runs) - 1).bit_length() - 1
        return self.merge(self.merge_all(runs[:half]), self.merge_all(runs[half:]))

    def median(self) -> _Value:
        span = range(self.window)
        columns = [self.merge_all([[(row, column)] for row in span]) for column in span]
        most, last = self.merge_all(columns[:-1]), columns[-1]
        if not most:
            return last[0]
        # The k-th of two sorted runs is the least, over ways to take k, of the largest taken.
        middle = self.window**2 // 2
        largest = [self.compare(most[middle - 1 - i], value)[1] for i, value in enumerate(last)]
        return reduce(lambda a, b: self.compare(a, b)[0], largest, most[middle])


@cache
def _compile(window: int) -> tuple[np.ndarray, int]:
    """Return the comparisons that the median needs, as places in a small reused buffer.

    A row is (first input, second input, minimum, maximum); the last row names the result.
    """
    network = _Network(window)
    result = network.median()
    last_read = {result[0]: -1}
    needed = []
    for (first, second), node in reversed(network.comparisons.items()):
        if node in last_read or node + 1 in last_read:
            needed.append((first, second, node))
            last_read = {first[0]: node, second[0]: node} | last_read
    stride = _stride(window)
    slots = {row: row for row in range(window)}
    free: list[int] = []
    n_slots, program = window, []
    for first, second, node in reversed(needed):
        for output in (node, node + 1):
            slots[output] = free.pop() if free else n_slots
            n_slots = max(n_slots, slots[output] + 1)
        program.append(
            [slots[n] * stride + shift for n, shift in (first, second, (node, 0), (node + 1, 0))]
        )
        free += {
            slots[n]
            for n in (first[0], second[0], node, node + 1)
            if last_read.get(n, node) == node
        }
    program.append([slots[result[0]] * stride + result[1]] * 4)
    return np.array(program, dtype=np.uint64), n_slots


@kernel
def _stride(window: int) -> int:
    """Room for a strip, its margin, and reads past the margin whose results are never used."""
    return (_STRIP + 2 * window + 63) // 32 * 32


@kernel
def _run(padded: np.ndarray, window: int, program: np.ndarray, n_slots: int) -> np.ndarray:
    height, width = padded.shape[0] - window + 1, padded.shape[1] - window + 1
    medians = np.empty((height, width), np.float32)
    stride = _stride(window)
    room = np.zeros(n_slots * stride + 16, np.float32)
    buffer = room[(-(room.ctypes.data // 4)) % 16 :]  # Aligned stores are twice as fast.
    for row in range(height):
        for start in range(0, width, _STRIP):
            count = min(_STRIP, width - start)
            for line in range(window):
                source, target = padded[row + line, start:], buffer[line * stride :]
                for x in range(count + window - 1):
                    target[x] = source[x]
            length = np.uint64((count + window + 30) // 32 * 32)
            for step in range(len(program) - 1):
                first, second, low, high = (
                    program[step, 0],
                    program[step, 1],
                    program[step, 2],
                    program[step, 3],
                )
                for i in range(length):
                    a, b = buffer[first + i], buffer[second + i]
                    buffer[low + i] = a if a < b else b
                    buffer[high + i] = b if a < b else a
            source, target = buffer[program[-1, 0] :], medians[row, start:]
            for x in range(count):
                target[x] = source[x]
    return medians
