"""The network of Siekiera et al. Import it after `compute.load_keras()`."""

from typing import Any

import keras
import numpy as np
from keras import ops

from .er_spec import Vae

#: A start with little noise, where a small beta ends up, saves thousands of steps.
FIRST_LOG_VARIANCE = -4.0


class VaeNetwork(keras.Model):
    """Reads stretches of SNPs of one replicate, and draws each SNP's next frequency.

    Inputs are `frequencies` (stretch, SNP, time), `present` (stretch, SNP), which is 0 beyond a contig's
    ends, and standard normal `noise` (stretch, focal SNP, latent).
    A stretch is its focal SNPs, a multiple of `halo` of them, with `halo` more on each side (0 without
    neighbours). The output is (stretch, focal SNP, 2): the frequency and the Kullback-Leibler divergence.
    """

    def __init__(self, spec: Vae, time_batch: int, neighbours: bool, rng: np.random.Generator) -> None:
        super().__init__()
        self.halo = spec.window if neighbours else 0

        def dense(inputs: int, units: int, activation: str | None = None, **options: Any) -> Any:
            start = keras.initializers.GlorotUniform(seed=int(rng.integers(2**31)))
            layer = keras.layers.Dense(units, activation, **({"kernel_initializer": start} | options))
            layer.build((None, inputs))
            return layer

        def stack(inputs: int, widths: list[int]) -> list[Any]:
            return [dense(a, b, "tanh") for a, b in zip([inputs, *widths], widths, strict=False)]

        self.encoder = stack(time_batch, spec.encoder_widths)
        self.own = dense(spec.encoder_widths[-1], spec.latent)
        self.to_mean = dense(spec.latent, spec.latent, use_bias=False)
        quiet = keras.initializers.Constant(FIRST_LOG_VARIANCE)
        self.to_log_variance = dense(spec.latent, spec.latent, bias_initializer=quiet)
        self.decoder = stack(spec.latent, spec.decoder_widths)
        self.decoder.append(dense(spec.decoder_widths[-1], 1, "sigmoid", use_bias=False))
        if neighbours:
            self.similarity = stack(time_batch, spec.similarity_widths)
            self.context = dense(spec.encoder_widths[-1], spec.latent, use_bias=False)
        self.built = True

    def embed(self, frequencies: Any) -> Any:
        """Enc1, scaled to length 1: the product of two embeddings is their similarity score."""
        embedding = _through(self.similarity, _centred(frequencies))
        return embedding * ops.rsqrt(ops.sum(embedding * embedding, -1, keepdims=True) + 1e-12)

    def call(self, inputs: tuple[Any, Any, Any]) -> Any:
        frequencies, present, noise = inputs
        (stretches, length, _), halo = frequencies.shape, self.halo
        rows = ops.reshape(frequencies, (stretches * length, -1))
        encoded = _through(self.encoder, _centred(rows))
        own = self.own(encoded)
        if halo:
            # In pieces of `halo` SNPs, each window lies within its own piece and the two beside it.
            def pieces(values: Any) -> list[Any]:
                flat = ops.reshape(values, (stretches, length // halo, -1))
                return [flat[:, :-2], flat[:, 1:-1], flat[:, 2:]]

            def joined(parts: list[Any]) -> Any:
                return ops.reshape(
                    ops.concatenate(parts, -1), (-1, len(parts) * halo, parts[0].shape[-1] // halo)
                )

            embedded = pieces(self.embed(rows))
            scores = ops.einsum("pfd,pwd->pfw", joined(embedded[1:2]), joined(embedded))
            in_reach = np.abs(np.arange(3 * halo) - halo - np.arange(halo)[:, None]) <= halo
            weights = ops.exp(scores) * np.tile(in_reach.astype("float32"), (scores.shape[0], 1, 1))
            # The combination is linear, so it narrows the neighbours before they are summed. A column of
            # ones beside them sums the weights.
            present = ops.reshape(present, (-1, 1))
            values = ops.concatenate([self.context(encoded) * present, present + 1e-20], -1)
            sums = ops.reshape(ops.matmul(weights, joined(pieces(values))), (-1, values.shape[-1]))
            context, total = ops.split(sums, [own.shape[-1]], -1)
            own = ops.reshape(pieces(own)[1], context.shape) + context * ops.reciprocal(total)
        return ops.reshape(self._decode(own, ops.reshape(noise, own.shape)), (stretches, -1, 2))

    def _decode(self, combined: Any, noise: Any) -> Any:
        hidden = ops.tanh(combined)
        mean, log_variance = self.to_mean(hidden), self.to_log_variance(hidden)
        sd = ops.exp(log_variance / 2)
        divergence = ops.sum(mean * mean + sd * sd - 1 - log_variance, -1, keepdims=True) / 2
        return ops.concatenate([_through(self.decoder, mean + sd * noise), divergence], -1)


def compile_for_training(model: keras.Model, spec: Vae) -> None:
    """Give a model Adam and the beta-weighted loss. Targets are (stretch, focal SNP, 1)."""
    error = ops.square if spec.loss == "squared" else ops.abs

    def loss(target: Any, output: Any) -> Any:
        return error(output[..., 0] - target[..., 0]) + spec.beta * output[..., 1]

    model.compile(keras.optimizers.Adam(spec.learning_rate, beta_2=0.99), loss, jit_compile=False)
    model.optimizer.build(model.trainable_variables)


def _centred(frequencies: Any) -> Any:
    return 2 * frequencies - 1


def _through(layers: list[Any], values: Any) -> Any:
    rows = ops.reshape(values, (-1, values.shape[-1]))
    for layer in layers:
        rows = layer(rows)
    return ops.reshape(rows, (*values.shape[:-1], rows.shape[-1]))
