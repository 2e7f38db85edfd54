"""The forecaster of Siekiera et al.: training, fine-tuning, rollout and the attention's similarity scores."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .compute import choose_device, load_keras, track
from .er_data import (
    Estimator,
    Experiment,
    Forecaster,
    Frequencies,
    blocks,
    evenly_spaced,
    frequency_change,
    over_pairs,
)
from .er_spec import ForecastSpec
from .errors import PopgenError
from .runs import Run

#: Steps between points of the training curve, and between checkpoints.
CURVE_STEPS, CHECKPOINT_STEPS = 25, 250
#: Focal SNPs that the network takes at once in a rollout.
TILE = 2000
#: Small data needs steps more than it needs large batches, so these shrink first, down to this share.
SMALLEST_BATCH = 1 / 3
#: The learning rate rises over these first steps, while Adam's moments rest on few gradients.
WARM_UP_STEPS = 20


def require_even_spacing(times: np.ndarray, forecast: np.ndarray) -> None:
    """The network knows only one step: that between the training generations."""
    step = times[1] - times[0]
    other = "`method: state-space` and `method: wright-fisher` take any spacing."
    if (np.diff(times) != step).any():
        listed = ", ".join(map(str, times))
        raise PopgenError(f"method: the VAE needs evenly spaced generations, and these are {listed}. {other}")
    if len(off := forecast[(forecast - times[-1]) % step != 0]):
        raise PopgenError(
            f"method: the VAE moves in steps of {step} generations from {times[-1]}, and cannot reach "
            f"{', '.join(map(str, off))}. {other}"
        )


def line_up(contig: np.ndarray, gap: int) -> np.ndarray:
    """Rows in a line, with `gap` times -1 after each contig, so that no window reaches the next."""
    slots = np.arange(len(contig)) + gap * np.r_[0, np.cumsum(np.diff(contig) != 0)]
    line = np.full(slots[-1] + 1 + gap, -1)
    line[slots] = np.arange(len(contig))
    return line


class VaeForecaster(Forecaster):
    # TensorFlow has threads of its own.
    threaded = False

    def __init__(self, data: Experiment, spec: ForecastSpec, generations: np.ndarray, run: Run) -> None:
        self.data, self.spec, self.run = data, spec.vae, run
        times = data.samples.times
        self.rollout_steps = (generations - times[-1]) // (times[1] - times[0])
        self.time_batch = min(self.spec.time_batch, len(times) - 1)
        self.device = choose_device(spec.device)
        self.frequencies = np.empty((len(data), len(data.samples.replicates), len(times)), np.float32)
        self.observed = np.empty(self.frequencies.shape, bool)
        for rows in blocks(len(data)):
            self.frequencies[rows] = data[rows].filled_frequencies()
            self.observed[rows] = data.samples.on_grid(data.depth[rows]) > 0
        budget = self.spec.passes * self.observed[..., self.time_batch :].sum()
        self.shrink = float(np.clip(budget / (self.spec.steps * self.spec.batch), SMALLEST_BATCH, 1))
        budgeted_steps = math.ceil(budget / (self.shrink * self.spec.batch))
        self.steps = min(self.spec.steps, max(self.spec.least_steps, budgeted_steps))
        with load_keras().device(f"{self.device}:0"):
            from .er_network import VaeNetwork, compile_for_training

            self.network = VaeNetwork(self.spec, self.time_batch, spec.method == "vae", run.rng(1))
            compile_for_training(self.network, self.spec)
            self.halo = self.network.halo
            self.line = line_up(data.contig, self.halo)
            self.curve = self._train()

    def batch(self, rng: np.random.Generator, wanted: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """Inputs, targets and weights of random stretches; only `wanted` SNPs with a target count."""
        halo, (_, replicates, times) = self.halo, self.frequencies.shape
        size, longest = (math.ceil(self.shrink * full) for full in (self.spec.batch, self.spec.stretch))
        stretch = halo * math.ceil(min(longest, len(self.line) - halo) / halo) if halo else 1
        count = math.ceil(size / stretch)
        # The line is a ring, so that every SNP is drawn equally often.
        slots = rng.integers(len(self.line), size=(count, 1)) + np.arange(-halo, stretch + halo)
        rows = self.line[slots % len(self.line)]
        replicate = rng.integers(replicates, size=(count, 1))
        target = rng.integers(self.time_batch, times, size=(count, 1))
        past = (target + np.arange(-self.time_batch, 0))[:, None]
        focal = rows[:, halo : halo + stretch]
        weights = ((focal >= 0) & wanted[focal] & self.observed[focal, replicate, target]).astype(np.float32)
        # |1 - p| is the other allele's frequency.
        mirrored = ((np.arange(count)[:, None, None] + rng.integers(2)) % 2 == 1) & self.spec.mirror
        inputs = (
            np.abs(mirrored - self.frequencies[rows[..., None], replicate[..., None], past]),
            (rows >= 0).astype(np.float32),
            rng.standard_normal((count, stretch, self.spec.latent), np.float32),
        )
        return inputs, np.abs(mirrored - self.frequencies[focal, replicate, target][..., None]), weights

    def _train(self) -> list[list[float]]:
        """Rows of the training curve: the step, the loss, and the error of repeating the last frequency."""
        spec, network = self.spec, self.network
        change = frequency_change(self.frequencies)
        changed_most = change >= np.quantile(change, 1 - spec.fine_tune_share)
        everything = np.ones(len(change), bool)

        state = [*network.trainable_variables, *network.optimizer.variables]
        variables = {f"variable_{index}": variable for index, variable in enumerate(state)}
        saved = self.run.load("vae") or {"step": 0, "curve": []}
        if saved["step"]:
            for name, variable in variables.items():
                variable.assign(saved[name])
        curve, total, recent = saved["curve"], self.steps + spec.fine_tune_steps, []
        for step in track(range(saved["step"], total), "Training", total=total, done=saved["step"]):
            rate, wanted = spec.fine_tune_rate, changed_most
            if step < self.steps:
                height = min(1, (step + 1) / WARM_UP_STEPS) * (1 + math.cos(math.pi * step / self.steps)) / 2
                rate, wanted = rate + (spec.learning_rate - rate) * height, everything
            network.optimizer.learning_rate = rate
            inputs, targets, weights = self.batch(self.run.rng(2, step), wanted)
            weights *= weights.size / max(weights.sum(), 1)
            loss = float(network.train_on_batch(inputs, targets, weights))
            if not math.isfinite(loss):
                raise PopgenError(f"vae.learning_rate: training diverged at step {step}; try a lower rate")
            miss = np.abs(inputs[0][:, self.halo : self.halo + targets.shape[1], -1] - targets[..., 0])
            recent.append([loss, float((weights * miss ** (2 if spec.loss == "squared" else 1)).mean())])
            network.reset_metrics()
            if (step + 1) % CURVE_STEPS == 0 or step + 1 == total:
                curve.append([step + 1, *np.mean(recent, 0).tolist()])
                recent = []
            if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == total:
                arrays = {name: np.array(variable.numpy()) for name, variable in variables.items()}
                self.run.save("vae", {"step": step + 1, "curve": curve, **arrays})
        return curve

    def _next(self, past: np.ndarray, present: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of the next frequency for each slot of a line, from its `past`, (slot, time)."""
        halo = self.halo
        tile = halo * math.ceil(TILE / halo) if halo else TILE
        padding = (halo, halo + -len(past) % (2 * tile))
        tiles = [
            sliding_window_view(np.pad(values, [padding, *rest]), tile + 2 * halo, 0)[::tile]
            for values, rest in ((past, [(0, 0)]), (present, []))
        ]
        drawn = []
        for part in blocks(len(tiles[1]), 2):
            noise = rng.standard_normal((2, tile, self.spec.latent), np.float32)
            inputs = (np.ascontiguousarray(tiles[0][part].swapaxes(1, 2)), tiles[1][part].copy(), noise)
            drawn.append(self.network.predict_on_batch(inputs)[..., 0].ravel())
        return np.concatenate(drawn)[: len(past)]

    def forecast(self, rows: slice) -> Frequencies:
        # Neighbours use their own predictions, so each step reaches one window further.
        reach = self.halo * int(self.rollout_steps[-1])
        start = max(rows.start - reach, 0)
        line = line_up(self.data.contig[start : rows.stop + reach], self.halo)
        own = (line >= rows.start - start) & (line < rows.stop - start)
        first = self.frequencies[start + line, :, -self.time_batch :].swapaxes(0, 1)
        present = np.tile(line >= 0, len(first)).astype(np.float32)
        sums = np.zeros((2, own.sum(), len(first), len(self.rollout_steps)))
        rng = self.run.rng(3, rows.start)
        with load_keras().device(f"{self.device}:0"):
            for _ in range(self.spec.rollouts):
                past = first.reshape(-1, self.time_batch)
                for step in range(1, self.rollout_steps[-1] + 1):
                    last = past[:, -1]
                    drawn = np.where((last == 0) | (last == 1), last, self._next(past, present, rng))
                    past = np.column_stack([past[:, 1:], drawn])
                    for index in np.flatnonzero(self.rollout_steps == step):
                        kept = drawn.reshape(len(first), -1)[:, own].T.astype(float)
                        sums[..., index] += kept, kept**2
        mean, square = sums / self.spec.rollouts
        return Frequencies(mean, np.sqrt(np.maximum(square - mean**2, 0)))

    def ld_estimators(
        self, denoised: Callable[[np.ndarray], np.ndarray], window: int
    ) -> dict[str, Estimator]:
        return {"attention": self.similarity} if self.halo else {}

    def similarity(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The size of the attention's score, averaged over replicates, on the first time batch."""

        def cosine(rows: np.ndarray, one: np.ndarray, two: np.ndarray) -> np.ndarray:
            embedded = self.network.embed(self.frequencies[rows, :, : self.time_batch])
            flat = load_keras().ops.convert_to_numpy(embedded).reshape(len(rows), -1)
            return np.einsum("pk,pk->p", flat[one], flat[two]) / self.frequencies.shape[1]

        return np.abs(over_pairs(cosine, first, second, 20_000))

    def describe(self) -> dict[str, Any]:
        """With the error of the best linear predictor from a SNP's own past, a yardstick of convergence."""
        rows = evenly_spaced(len(self.data), 20_000)
        values = self.frequencies[rows, :, -self.time_batch - 1 :][self.observed[rows, :, -1]].astype(float)
        past = np.column_stack([values[:, :-1], np.ones(len(values))])
        miss = np.abs(values[:, -1] - past @ np.linalg.lstsq(past, values[:, -1])[0])
        return {
            "training": {
                "time_batch": self.time_batch,
                "steps": self.steps,
                "device": self.device,
                "curve": dict(zip(("step", "loss", "no_change"), np.array(self.curve).T, strict=True)),
                "linear_loss": np.mean(miss ** (2 if self.spec.loss == "squared" else 1)),
            }
        }
