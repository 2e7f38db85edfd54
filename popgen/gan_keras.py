"""The discriminator in Keras: the published network on all rows, and the same on distinct rows."""

from typing import Any

import numpy as np

from .compiled import unpack
from .compute import load_keras
from .gan_network import FILTERS_1, FILTERS_2, HIDDEN, TAPS, Architecture
from .gan_spec import NetworkSettings
from .gan_windows import Windows

keras = load_keras()
ops = keras.ops

_BATCH = 100
#: Distinct rows are padded to a multiple of this, so that a compiling backend sees few shapes.
_ROW_STEP = 16


def _with_distances(values: np.ndarray, windows: Windows, architecture: Architecture) -> np.ndarray:
    distances = np.broadcast_to(windows.gaps[:, None] / architecture.distance_unit, values.shape)
    return np.stack([values, distances], axis=-1, dtype=np.float32)


def _row_values(windows: Windows, architecture: Architecture) -> np.ndarray:
    bits = unpack(windows.alleles, sum(architecture.haplotypes)).swapaxes(1, 2).astype(np.int8)
    copies = 2 * bits if architecture.phased else bits[:, 0::2] + bits[:, 1::2]
    return np.ascontiguousarray((copies - 1) * windows.present[:, None])


def encode(windows: Windows, architecture: Architecture) -> np.ndarray:
    """(windows, rows, S, 2): minor allele +1, major -1, padding 0; and the scaled gap to the last SNP."""
    return _with_distances(_row_values(windows, architecture), windows, architecture)


def encode_distinct(windows: Windows, architecture: Architecture) -> list[np.ndarray]:
    """Each window's distinct rows, and (windows, rows, populations) how often each occurs."""
    values = _row_values(windows, architecture)
    keys = values.view(f"V{architecture.snps}")[..., 0]
    found = [np.unique(row_keys, return_index=True, return_inverse=True)[1:] for row_keys in keys]
    height = -(-max(len(first) for first, _ in found) // _ROW_STEP) * _ROW_STEP
    rows = np.zeros((windows.size, height, architecture.snps), np.int8)
    counts = np.zeros((windows.size, height, len(architecture.rows)), np.float32)
    population = np.repeat(np.arange(len(architecture.rows)), architecture.rows)
    for w, (first, inverse) in enumerate(found):
        rows[w, : len(first)] = values[w, first]
        np.add.at(counts[w], (inverse, population), 1)
    return [_with_distances(rows, windows, architecture), counts]


def build_network(architecture: Architecture, weights: np.ndarray, *, distinct: bool, seed: int = 0) -> Any:
    """The model for `encode`'s input or, if `distinct`, for `encode_distinct`'s."""
    layers, rows, pooling = keras.layers, architecture.rows, architecture.pooling
    x = inputs = keras.Input((None if distinct else sum(rows), architecture.snps, 2))
    for filters in (FILTERS_1, FILTERS_2):
        x = layers.MaxPooling2D((1, 2))(layers.Conv2D(filters, (1, TAPS), activation="relu")(x))
    if distinct:
        counts = keras.Input((None, len(rows)))
        inputs = [inputs, counts]
        weight = ops.minimum(counts, 1) if pooling == "max" else counts
        parts = [
            x * weight[:, :, i, None, None] / (n if pooling == "mean" else 1) for i, n in enumerate(rows)
        ]
        pool = ops.max if pooling == "max" else ops.sum
    else:
        ends = np.cumsum(rows).tolist()
        parts = [
            layers.Cropping2D(((end - n, ends[-1] - end), (0, 0)))(x)
            for n, end in zip(rows, ends, strict=True)
        ]
        pool = getattr(ops, pooling)
    x = ops.concatenate([layers.Flatten()(pool(part, axis=1)) for part in parts], axis=1)
    for layer in range(2):
        x = layers.Dropout(0.5, seed=seed + layer)(layers.Dense(HIDDEN, activation="relu")(x))
    model = keras.Model(inputs, layers.Dense(architecture.outputs)(x))
    model.set_weights(architecture.split(weights))
    return model


def window_loss(labels: Any, logits: Any, entropy: float) -> Any:
    """Each window's loss. Doubled, so that its mean over a batch is the paper's sum over two halves."""
    cross_entropy = ops.softplus(logits) - labels * logits
    own_entropy = ops.softplus(logits) - ops.sigmoid(logits) * logits
    return 2 * ops.mean(cross_entropy - entropy * own_entropy, axis=-1)


class _LastLogits(keras.metrics.Metric):  # type: ignore[name-defined]
    """Hands back a training step's logits, which `train_on_batch` would drop."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(name="logits")
        self.logits = self.add_variable(shape, "zeros")

    def update_state(self, _labels: Any, logits: Any, sample_weight: Any = None) -> None:
        self.logits.assign(logits)

    def result(self) -> Any:
        return ops.mean(self.logits)


class KerasDiscriminator:
    """See `gan_network.Discriminator`."""

    def __init__(
        self,
        architecture: Architecture,
        settings: NetworkSettings,
        weights: np.ndarray,
        device: str,
        *,
        seed: int,
    ) -> None:
        self.architecture, self._device = architecture, device
        distinct = settings.engine != "plain"
        self._encode = encode_distinct if distinct else encode
        with keras.device(device):
            self.model = build_network(architecture, weights, distinct=distinct, seed=seed)
            self._last = _LastLogits((2 * settings.batch, architecture.outputs))
            self.model.compile(
                keras.optimizers.Adam(settings.learning_rate),
                lambda labels, logits: window_loss(labels, logits, settings.entropy),
                metrics=[self._last],
                jit_compile=keras.backend.backend() == "jax",
            )
            self.model.optimizer.build(self.model.trainable_variables)
        adam = self.model.optimizer.variables
        self._moments = [[v for v in adam if v.name.endswith(kind)] for kind in ("momentum", "velocity")]

    @property
    def weights(self) -> np.ndarray:
        return np.concatenate([part.ravel() for part in self.model.get_weights()])

    def logits(self, windows: Windows) -> np.ndarray:
        parts = (windows.take(slice(start, start + _BATCH)) for start in range(0, windows.size, _BATCH))
        with keras.device(self._device):
            return np.concatenate(
                [self.model.predict_on_batch(self._encode(p, self.architecture)) for p in parts]
            )

    def step(self, windows: Windows, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        with keras.device(self._device):
            self.model.train_on_batch(self._encode(windows, self.architecture), labels)
        return ops.convert_to_numpy(self._last.logits)

    def state(self) -> dict[str, np.ndarray]:
        moments = [np.concatenate([np.ravel(part.numpy()) for part in moment]) for moment in self._moments]
        steps = np.array([self.model.optimizer.iterations.numpy()], np.int64)
        return {"weights": self.weights, "moments": np.array(moments), "steps": steps}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.model.set_weights(self.architecture.split(state["weights"]))
        for variables, moment in zip(self._moments, state["moments"], strict=True):
            for variable, part in zip(variables, self.architecture.split(moment), strict=True):
                variable.assign(part)
        steps = int(state["steps"][0])
        self.model.optimizer.iterations.assign(steps)
        # A dropout layer's random state is its seed and the number of steps so far.
        for layer in self.model.layers:
            if isinstance(layer, keras.layers.Dropout):
                layer.seed_generator.state.assign([layer.seed, steps])
