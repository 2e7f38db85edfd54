"""The discriminator on the CPU, with each distinct piece of a haplotype convolved once.

After both convolutions a position sees 16 SNPs, and about a dozen distinct haplotypes remain of 196; after
the first it sees 6, and about six remain. So the first layer is a table of patterns, the second is a
small matrix product for each tap over the 6-SNP patterns, and pooling weights each 16-SNP pattern by its
count. `gan_keras` is the plain twin: the tests hold this module to its outputs and gradients.

A pattern holds two bits a SNP: 0, 1 and 2 stand for the inputs -1, 0 and +1.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from .compiled import ONE, bare_njit, lowest_bit, uniform
from .compute import thread_map
from .gan_matmul import product, product_back
from .gan_network import FILTERS_1, FILTERS_2, HIDDEN, TAPS, Architecture
from .gan_spec import NetworkSettings
from .gan_windows import Windows


class Patterns(NamedTuple):
    """Short patterns span 6 SNPs and long ones 16. Window w has the rows `*_start[w]:*_start[w + 1]`."""

    short_start: np.ndarray
    #: (patterns, 2) position after the first pooling, by which they are sorted, and code.
    short: np.ndarray
    long_start: np.ndarray
    #: (patterns, 7) position after the second pooling, and its six short patterns, counted within the window.
    long: np.ndarray
    #: (long patterns, populations) rows that show it.
    counts: np.ndarray
    #: (windows, TAPS, 2) the range of short patterns that each tap of the second convolution reads.
    tap_rows: np.ndarray


@bare_njit()
def _transpose(alleles: np.ndarray, present: np.ndarray, phased: bool, quads: np.ndarray) -> None:
    """Fill `quads[q, row]` with the pattern of SNPs 4q to 4q + 3."""
    for q in range(len(quads)):
        padding = 0
        for k in range(4):
            padding |= (not present[4 * q + k]) << (2 * k)
        for row in range(quads.shape[1]):
            quads[q, row] = padding
        for k in range(4):
            shift, copies = (0, 2 << (2 * k)) if phased else (1, 1 << (2 * k))
            for word in range(alleles.shape[1]):
                bits = alleles[4 * q + k, word]
                while bits:
                    carrier: Any = np.uint64((64 * word + lowest_bit(bits)) >> shift)
                    quads[q, carrier] += copies
                    bits &= bits - ONE


@njit(cache=True, nogil=True)
def distinct_patterns(
    alleles: np.ndarray, present: np.ndarray, population: np.ndarray, phased: bool, positions: int
) -> Patterns:
    """`population` gives each row's, and `positions` how many are left after the second pooling."""
    windows, rows = len(alleles), len(population)
    room = windows * positions * rows
    short, long = (
        np.empty((windows * (2 * positions + 4) * rows, 2), np.int32),
        np.empty((room, 7), np.uint32),
    )
    counts = np.empty((room, population[-1] + 1), np.float32)
    short_start, long_start = np.zeros(windows + 1, np.int64), np.zeros(windows + 1, np.int64)
    tap_rows = np.empty((windows, TAPS, 2), np.int64)
    quads, codes = np.empty((positions + 3, rows), np.uint32), np.empty(rows, np.uint32)
    slots = 64
    while slots < 2 * rows:
        slots *= 2
    slot_code, slot_row = np.zeros(slots, np.uint32), np.full(slots, -1, np.int32)
    short_row = np.full(4096, -1, np.int32)
    long_code = np.empty(positions * rows, np.int64)
    first_long, first_short = np.empty(positions + 1, np.int64), np.empty(2 * positions + 5, np.int64)
    shorts = longs = 0
    for w in range(windows):
        _transpose(alleles[w], present[w], phased, quads)
        for o in range(positions):
            first_long[o] = opened = longs
            for row in range(rows):
                codes[row] = (
                    quads[o, row] | quads[o + 1, row] << 8 | quads[o + 2, row] << 16 | quads[o + 3, row] << 24
                )
            for row in range(rows):
                code = codes[row]
                slot = np.uint64((np.int64(code) * 0x1E3779B1 >> 29) & (slots - 1))
                while slot_row[slot] >= opened and slot_code[slot] != code:
                    slot = np.uint64((np.int64(slot) + 1) & (slots - 1))
                if slot_row[slot] < opened:
                    slot_row[slot], slot_code[slot] = longs, code
                    long[longs, 0], long_code[longs - long_start[w]] = o, code
                    for d in range(counts.shape[1]):
                        counts[longs, d] = 0
                    longs += 1
                counts[np.uint64(slot_row[slot]), np.uint64(population[row])] += 1
        first_long[positions] = longs
        for p in range(2 * positions + 4):
            first_short[p], opened = shorts - short_start[w], shorts
            for o in range(max(0, p // 2 - 2), min(positions, p // 2 + 1)):
                for i in range(first_long[o], first_long[o + 1]):
                    piece = long_code[i - long_start[w]] >> (4 * (p - 2 * o)) & 4095
                    if short_row[piece] < opened:
                        short_row[piece], short[shorts, 0], short[shorts, 1] = shorts, p, piece
                        shorts += 1
                    long[i, 1 + p - 2 * o] = short_row[piece] - short_start[w]
        first_short[-1] = shorts - short_start[w]
        for k in range(TAPS):
            tap_rows[w, k, 0], tap_rows[w, k, 1] = first_short[k], first_short[k + 2 * positions]
        short_start[w + 1], long_start[w + 1] = shorts, longs
    return Patterns(short_start, short[:shorts], long_start, long[:longs], counts[:longs], tap_rows)


#: Windows in a job. It is fixed, so that sums do not depend on the number of threads.
_JOB = 25
_ZERO = np.float32(0)
#: The inputs that each 5-SNP pattern stands for, up to the highest that occurs.
_INPUTS = (np.arange(0b1010101010 + 1)[:, None] >> 2 * np.arange(TAPS) & 3).astype(np.float32) - 1


class _Layers(NamedTuple):
    """Weights, or their gradients."""

    conv1: np.ndarray  # (TAPS, 2, FILTERS_1)
    bias1: np.ndarray
    conv2: np.ndarray  # (TAPS, FILTERS_1, FILTERS_2)
    bias2: np.ndarray
    dense1: np.ndarray
    bias3: np.ndarray
    dense2: np.ndarray
    bias4: np.ndarray
    out: np.ndarray
    bias5: np.ndarray


@bare_njit(fastmath=True)
def _add(total: np.ndarray, more: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] += more[i]


@bare_njit(fastmath=True)
def _first_layer(
    layers: _Layers,
    table: np.ndarray,
    short: np.ndarray,
    gaps: np.ndarray,
    shared: np.ndarray,
    out: np.ndarray,
    right_wins: np.ndarray,
) -> None:
    conv1, bias1 = layers.conv1, layers.bias1
    for j in range(len(shared)):
        for f in range(FILTERS_1):
            shared[j, f] = bias1[f]
        for k in range(TAPS):
            gap = gaps[j + k]
            for f in range(FILTERS_1):
                shared[j, f] += gap * conv1[k, 1, f]
    for i in range(len(short)):
        j, left_code, right_code = 2 * short[i, 0], short[i, 1] & 1023, short[i, 1] >> 2
        for f in range(FILTERS_1):
            left, right = table[left_code, f] + shared[j, f], table[right_code, f] + shared[j + 1, f]
            out[i, f] = max(max(left, right), _ZERO)
            right_wins[i, f] = right > left


@bare_njit(fastmath=True)
def _second_layer(
    bias2: np.ndarray,
    taps: np.ndarray,
    long: np.ndarray,
    counts: np.ndarray,
    use_max: bool,
    value: np.ndarray,
    right_wins: np.ndarray,
    pooled: np.ndarray,
) -> None:
    for i in range(len(long)):
        o, a, b, c, d, e, g = (
            long[i, 0],
            long[i, 1],
            long[i, 2],
            long[i, 3],
            long[i, 4],
            long[i, 5],
            long[i, 6],
        )
        for f in range(FILTERS_2):
            left = taps[0, a, f] + taps[1, b, f] + taps[2, c, f] + taps[3, d, f] + taps[4, e, f]
            right = taps[0, b, f] + taps[1, c, f] + taps[2, d, f] + taps[3, e, f] + taps[4, g, f]
            value[i, f] = max(max(left, right) + bias2[f], _ZERO)
            right_wins[i, f] = right > left
        for p in range(counts.shape[1]):
            count = counts[i, p]
            if count and use_max:
                for f in range(FILTERS_2):
                    pooled[p, o, f] = max(pooled[p, o, f], value[i, f])
            elif count:
                for f in range(FILTERS_2):
                    pooled[p, o, f] += count * value[i, f]


@bare_njit(fastmath=True)
def _second_layer_back(
    long: np.ndarray,
    counts: np.ndarray,
    use_max: bool,
    value: np.ndarray,
    right_wins: np.ndarray,
    pooled: np.ndarray,
    d_pooled: np.ndarray,
    sides: np.ndarray,
    d_taps: np.ndarray,
    d_bias2: np.ndarray,
) -> None:
    for i in range(len(long)):
        o = long[i, 0]
        for f in range(FILTERS_2):
            sides[0, f] = 0
        for p in range(counts.shape[1]):
            count = counts[i, p]
            if count and use_max:
                for f in range(FILTERS_2):
                    if value[i, f] == pooled[p, o, f]:
                        sides[0, f] += d_pooled[p, o, f]
                        d_pooled[p, o, f] = 0
            elif count:
                for f in range(FILTERS_2):
                    sides[0, f] += count * d_pooled[p, o, f]
        for f in range(FILTERS_2):
            slope = sides[0, f] * np.float32(value[i, f] > 0)
            d_bias2[f] += slope
            sides[1, f] = slope * np.float32(right_wins[i, f])
            sides[0, f] = slope - sides[1, f]
        for side in range(2):
            for k in range(TAPS):
                row = long[i, 1 + side + k]
                for f in range(FILTERS_2):
                    d_taps[k, row, f] += sides[side, f]


@bare_njit(fastmath=True)
def _first_layer_back(
    short: np.ndarray,
    gaps: np.ndarray,
    out: np.ndarray,
    right_wins: np.ndarray,
    d_out: np.ndarray,
    d_shared: np.ndarray,
    d_table: np.ndarray,
    slopes: _Layers,
) -> None:
    conv1, bias1 = slopes.conv1, slopes.bias1
    for i in range(len(short)):
        j, left_code, right_code = 2 * short[i, 0], short[i, 1] & 1023, short[i, 1] >> 2
        for f in range(FILTERS_1):
            d_out[i, f] *= np.float32(out[i, f] > 0)
        for f in range(FILTERS_1):
            right = d_out[i, f] * np.float32(right_wins[i, f])
            d_out[i, f] -= right
            d_table[right_code, f] += right
            d_shared[j + 1, f] += right
        for f in range(FILTERS_1):
            d_table[left_code, f] += d_out[i, f]
            d_shared[j, f] += d_out[i, f]
    for j in range(len(d_shared)):
        for f in range(FILTERS_1):
            bias1[f] += d_shared[j, f]
        for k in range(TAPS):
            gap = gaps[j + k]
            for f in range(FILTERS_1):
                conv1[k, 1, f] += gap * d_shared[j, f]


@njit(cache=True, nogil=True, fastmath=True)
def _dense(
    x: np.ndarray, kernel: np.ndarray, bias: np.ndarray, dropout: bool, state: np.ndarray
) -> np.ndarray:
    out = np.dot(x, kernel)
    for w in range(len(out)):
        for f in range(HIDDEN):
            out[w, f] = max(out[w, f] + bias[f], _ZERO)
        if dropout:
            for f in range(HIDDEN):
                out[w, f] *= np.float32(2 * (uniform(state) < 0.5))
    return out


@njit(cache=True, nogil=True, fastmath=True)
def _dense_back(
    x: np.ndarray, kernel: np.ndarray, d_out: np.ndarray, d_kernel: np.ndarray, d_bias: np.ndarray
) -> np.ndarray:
    np.dot(x.T, d_out, d_kernel)
    d_bias[:] = d_out.sum(axis=0)
    return np.dot(d_out, kernel.T)


@njit(cache=True, nogil=True, fastmath=True)
def _pass(
    layers: _Layers,
    patterns: Patterns,
    gaps: np.ndarray,
    row_weight: np.ndarray,
    use_max: bool,
    labels: np.ndarray,
    entropy: float,
    dropout: bool,
    state: np.ndarray,
    slopes: _Layers,
) -> np.ndarray:
    """Logits. Given labels, it also writes the gradient of the summed loss into `slopes`."""
    short_start, short, long_start, long, counts, tap_rows = patterns
    windows, pops = len(gaps), counts.shape[1]
    positions = len(layers.dense1) // (pops * FILTERS_2)
    counts = counts * row_weight
    table = np.dot(_INPUTS, layers.conv1[:, 0].copy())
    conv2 = layers.conv2.copy()  # Numba aligns its own arrays for vector loads
    shared = np.empty((4 * positions + 8, FILTERS_1), np.float32)
    first, first_side = (
        np.empty((len(short), FILTERS_1), np.float32),
        np.empty((len(short), FILTERS_1), np.uint8),
    )
    second, second_side = (
        np.empty((len(long), FILTERS_2), np.float32),
        np.empty((len(long), FILTERS_2), np.uint8),
    )
    taps = np.empty((TAPS, np.diff(short_start).max(), FILTERS_2), np.float32)
    pooled = np.zeros((windows, pops, positions, FILTERS_2), np.float32)
    for w in range(windows):
        a, b, c, d = short_start[w], short_start[w + 1], long_start[w], long_start[w + 1]
        _first_layer(layers, table, short[a:b], gaps[w], shared, first[a:b], first_side[a:b])
        for k in range(TAPS):
            low, high = tap_rows[w, k]
            product(first[a + low : a + high], conv2[k], taps[k, low:high])
        _second_layer(
            layers.bias2, taps, long[c:d], counts[c:d], use_max, second[c:d], second_side[c:d], pooled[w]
        )
    flat = pooled.reshape(windows, -1)
    hidden1 = _dense(flat, layers.dense1, layers.bias3, dropout, state)
    hidden2 = _dense(hidden1, layers.dense2, layers.bias4, dropout, state)
    logits = np.dot(hidden2, layers.out) + layers.bias5
    if not len(labels):
        return logits

    real = 0.5 + 0.5 * np.tanh(logits / 2)
    slope = (real - labels + entropy * logits * real * (1 - real)).astype(np.float32)
    slope *= np.abs(slope) > 1e-12  # smaller ones would drift into the slow subnormal range
    kept = np.float32(2 if dropout else 1)
    slope = _dense_back(hidden2, layers.out, slope, slopes.out, slopes.bias5) * (hidden2 > 0) * kept
    slope = _dense_back(hidden1, layers.dense2, slope, slopes.dense2, slopes.bias4) * (hidden1 > 0) * kept
    d_pooled = _dense_back(flat, layers.dense1, slope, slopes.dense1, slopes.bias3).reshape(pooled.shape)
    slopes.conv1[:], slopes.bias1[:], slopes.bias2[:] = 0, 0, 0
    d_table, sides = np.zeros_like(table), np.empty((2, FILTERS_2), np.float32)
    d_first = np.empty((taps.shape[1], FILTERS_1), np.float32)
    conv2_back = np.ascontiguousarray(layers.conv2.transpose(0, 2, 1))
    d_conv2 = np.zeros_like(conv2_back)
    for w in range(windows):
        a, b, c, d = short_start[w], short_start[w + 1], long_start[w], long_start[w + 1]
        for k in range(TAPS):
            taps[k, tap_rows[w, k, 0] : tap_rows[w, k, 1]].reshape(-1).fill(0)
        d_first.fill(0)
        shared.fill(0)
        _second_layer_back(
            long[c:d], counts[c:d], use_max, second[c:d], second_side[c:d], pooled[w], d_pooled[w],
            sides, taps, slopes.bias2,
        )  # fmt: skip
        for k in range(TAPS):
            low, high = tap_rows[w, k]
            product_back(
                first[a + low : a + high], conv2_back[k], taps[k, low:high], d_first[low:high], d_conv2[k]
            )
        _first_layer_back(short[a:b], gaps[w], first[a:b], first_side[a:b], d_first, shared, d_table, slopes)
    slopes.conv1[:, 0], slopes.conv2[:] = np.dot(_INPUTS.T, d_table), d_conv2.transpose(0, 2, 1)
    return logits


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _adam(
    weights: np.ndarray,
    moments: np.ndarray,
    slopes: np.ndarray,
    scale: np.float32,
    step: int,
    learning_rate: float,
) -> None:
    rate = np.float32(learning_rate * math.sqrt(1 - 0.999**step) / (1 - 0.9**step))
    total, mean, square = slopes[0], moments[0], moments[1]
    for job in range(1, len(slopes)):
        _add(total, slopes[job])
    tiny = np.float32(1e-30)  # keeps the moments of dead units out of the slow subnormal range
    for i in range(len(weights)):
        slope = total[i] * scale
        mean[i] += (slope + tiny - mean[i]) * np.float32(0.1)
        square[i] += (slope * slope + tiny - square[i]) * np.float32(0.001)
        weights[i] -= rate * mean[i] / (np.sqrt(square[i]) + np.float32(1e-7))


class CompiledDiscriminator:
    """See `gan_network.Discriminator`."""

    def __init__(self, architecture: Architecture, settings: NetworkSettings, weights: np.ndarray) -> None:
        self.architecture, self._settings = architecture, settings
        self._weights = weights.copy()
        self._layers = self._views(self._weights)
        self._moments = np.zeros((2, len(weights)), np.float32)
        self._steps = np.zeros(1, np.int64)
        self._slopes = np.empty((0, len(weights)), np.float32)
        self._slope_layers: list[_Layers] = []
        rows = np.array(architecture.rows)
        self._population = np.repeat(np.arange(len(rows)), rows)
        self._row_weight = (1 / rows if architecture.pooling == "mean" else rows**0).astype(np.float32)

    def _views(self, vector: np.ndarray) -> _Layers:
        conv1, bias1, conv2, *rest = self.architecture.split(vector)
        return _Layers(conv1[0], bias1, conv2[0], *rest)

    @property
    def weights(self) -> np.ndarray:
        return self._weights.copy()

    def _run(
        self, windows: Windows, labels: np.ndarray | None, rng: np.random.Generator | None
    ) -> np.ndarray:
        """Logits of all windows. With labels, the jobs' gradients are left in `_slopes`."""
        shape, jobs = self.architecture, math.ceil(windows.size / _JOB)
        if labels is not None and len(self._slopes) != jobs:
            self._slopes = np.empty((jobs, len(self._weights)), np.float32)
            self._slope_layers = [self._views(row) for row in self._slopes]
        gaps = windows.gaps / np.float32(shape.distance_unit)
        targets = np.empty((0, shape.outputs), np.float32) if labels is None else labels
        states = (
            rng.integers(2**64, size=(jobs, 1), dtype=np.uint64) if rng else np.zeros((jobs, 1), np.uint64)
        )

        def run(job: int) -> np.ndarray:
            part = slice(job * _JOB, (job + 1) * _JOB)
            patterns = distinct_patterns(
                windows.alleles[part], windows.present[part], self._population, shape.phased, shape.positions
            )
            slopes = self._layers if labels is None else self._slope_layers[job]
            return _pass(
                self._layers, patterns, gaps[part], self._row_weight, shape.pooling == "max",
                targets[part], self._settings.entropy, rng is not None, states[job], slopes,
            )  # fmt: skip

        return np.concatenate(thread_map(run, range(jobs)))

    def logits(self, windows: Windows) -> np.ndarray:
        return self._run(windows, None, None)

    def step(self, windows: Windows, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        logits = self._run(windows, labels, rng)
        self._steps += 1
        scale, step = np.float32(2 / labels.size), int(self._steps[0])
        _adam(self._weights, self._moments, self._slopes, scale, step, self._settings.learning_rate)
        return logits

    def state(self) -> dict[str, np.ndarray]:
        return {"weights": self._weights.copy(), "moments": self._moments.copy(), "steps": self._steps.copy()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._weights[:], self._moments[:], self._steps[:] = (
            state["weights"],
            state["moments"],
            state["steps"],
        )
