"""A count-likelihood VAE set against the state-space model, on the same data and by the same scores.

A SNP has latent variables that its replicates share, which set its start and its trend, and each replicate
has one for each interval. A learned step moves the logit of the frequency; counts are beta-binomial.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np

from popgen.compute import load_keras, using_threads
from popgen.er_data import Bands, Frequencies, blocks, evenly_spaced
from popgen.er_moments import interval
from popgen.er_run import ForecastPlan
from popgen.er_scores import against_reads, against_truth
from popgen.er_spec import ForecastSpec
from popgen.er_state_space import StateSpaceForecaster
from popgen.spec import BUNDLED, load_spec

SHARED, STEPS, BATCH, DRAWS = 3, 2000, 64, 50
SETS = {101: (10, 0, "paper"), 102: (25, 0.04, "paper"), 107: (50, 0, "msprime")}
REAL = {
    "barghi": "er_dsim_barghi2019/barghi_2L_100",
    "burke": "er_yeast_burke2014/burke_chrI_1000",
    "dmel": "er_dmel_orozco2012/dmelER",
}


def count_vae(data, generations, rows):
    keras = load_keras()
    import tensorflow as tf

    keras.utils.set_random_seed(1)
    counts, depth = (data.samples.on_grid(values) for values in (data.counts, data.depth))
    times, size = data.samples.times, float(data.samples.chromosomes[0] - 1)
    unit = np.diff(times).mean()
    spans, ahead = (np.diff(t).astype("f4") / np.float32(unit) for t in (times, [times[-1], *generations]))

    def network(inputs, width, outputs):
        hidden = [keras.layers.Dense(width, "silu") for _ in range(2)]
        last = keras.layers.Dense(outputs, kernel_initializer=keras.initializers.RandomNormal(stddev=0.02))
        return keras.Sequential([keras.Input((inputs,)), *hidden, last])

    of_snp = network(len(times) + 2, 32, 2 * SHARED)
    of_replicate = network(3 * len(times) + 2 + SHARED, 32, 2 * len(spans))
    trend, log_drift = network(SHARED, 16, 1), tf.Variable(-2.5)
    weights = [*of_snp.weights, *of_replicate.weights, *trend.weights, log_drift]

    def draw(mean, log_sd):
        divergence = (mean**2 + tf.exp(2 * log_sd) - 1) / 2 - log_sd
        return mean + tf.exp(log_sd) * tf.random.normal(tf.shape(mean)), tf.reduce_sum(divergence)

    def walk(logit, shared, noise, spans):
        path = []
        for index, span in enumerate(spans):
            p = tf.sigmoid(logit)
            push = 0.03 * shared[:, 1:2] + 0.1 * trend(tf.concat([shared[:, 1:], mid(p)], 1))
            drift = tf.exp(log_drift) * tf.sqrt(span / (4 * p * (1 - p) + 0.01))
            logit += span * push + drift * noise[..., index] + drift**2 * (p - 0.5)
            logit = tf.clip_by_value(logit, -9, 9)
            path.append(logit)
        return path

    def mid(p):
        return 2 * tf.reduce_mean(p, 1, keepdims=True) - 1

    def infer(k, n):
        overall = (tf.reduce_sum(k, (1, 2), True) + 0.5) / (tf.reduce_sum(n, (1, 2), True) + 1)
        scale, level = tf.sqrt(overall * (1 - overall)), tf.math.log(overall / (1 - overall))[:, 0]
        own = 5 * (k - n * overall) / (n + 2) / scale
        pooled = 10 * tf.reduce_sum(k - n * overall, 1) / (tf.reduce_sum(n, 1) + 2) / scale[:, 0]
        summary = tf.concat([pooled, level / 2, tf.math.log1p(tf.reduce_mean(n, (1, 2)))[:, None] - 4], 1)
        mean, log_sd = tf.split(of_snp(summary), 2, 1)
        first = np.eye(SHARED, dtype="f4")[0]
        # The start's posterior is narrow, so it is written as a small correction to the overall level.
        shared, cost = draw(mean * (1 - 0.95 * first) + level / 2.5 * first, log_sd - 3 * first)
        context = tf.concat([summary, shared], 1)[:, None] + 0 * own[..., :1]
        inputs = tf.concat([own, tf.math.rsqrt(n + 1), context], 2)
        outputs = of_replicate(tf.reshape(inputs, (-1, inputs.shape[2])))
        noise, more = draw(*tf.split(tf.reshape(outputs, (-1, k.shape[1], 2 * len(spans))), 2, 2))
        start = 2.5 * shared[:, :1] + 0 * own[..., 0]
        return shared, tf.stack([start, *walk(start, shared, noise, spans)], 2), cost + more

    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(5e-3, STEPS), clipnorm=10)

    @tf.function(jit_compile=True)
    def step(k, n):
        with tf.GradientTape() as tape:
            _, logit, cost = infer(k, n)
            a, b = (min(size, 2000) * tf.sigmoid(sign * logit) for sign in (1, -1))
            fit = tf.math.lgamma(k + a) - tf.math.lgamma(a) + tf.math.lgamma(n - k + b) - tf.math.lgamma(b)
            constant = tf.math.lgamma(n + a + b) - tf.math.lgamma(a + b)
            loss = (cost - tf.reduce_sum(fit - tf.stop_gradient(constant))) / BATCH
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    @tf.function
    def continued(k, n):
        shared, logit, _ = infer(k, n)
        noise = tf.random.normal((tf.shape(k)[0], k.shape[1], len(ahead)))
        return tf.sigmoid(tf.stack(walk(logit[..., -1], shared, noise, ahead), 2))

    rng, losses = np.random.default_rng(1), []
    for _ in range(STEPS):
        chosen = rng.integers(len(data), size=BATCH)
        k = np.where(rng.random((BATCH, 1, 1)) < 0.5, counts[chosen], depth[chosen] - counts[chosen])
        losses.append(float(step(k, depth[chosen])))
    print("  loss by eighth of training:", np.reshape(losses, (8, -1)).mean(1).round(1))
    paths = np.array([continued(counts[rows], depth[rows]) for _ in range(DRAWS)])
    return Frequencies(paths.mean(0), paths.std(0))


def state_space(data, generations, rows, neighbours):
    spec = ForecastSpec(simulate={}, state_space={"neighbours": neighbours})
    model = StateSpaceForecaster(data, spec, generations)
    parts = [model.forecast(part) for part in blocks(len(data))]
    return Frequencies(*(np.concatenate([getattr(p, name) for p in parts])[rows] for name in ("mean", "sd")))


def compare(name, spec, cache):
    print(name, flush=True)
    plan = ForecastPlan(spec)
    data, truth, _ = plan.load(cache)
    training, held_out = data.split(plan.train_until)
    rows = np.r_[truth.targets, truth.others] if truth else evenly_spaced(len(data), 20_000)
    forecasts = {
        "count VAE": count_vae(training, plan.generations, rows),
        "state-space, alone": state_space(training, plan.generations, rows, False),
        "state-space": state_space(training, plan.generations, rows, True),
    }
    for method, forecast in forecasts.items():
        found = against_reads(held_out[rows], forecast)
        if truth:
            true = truth.frequency(rows)[..., len(training.samples.times) :]
            last = training[rows].filled_frequencies()[..., -1]
            bands = Bands(forecast.mean, forecast.sd, *interval(forecast.mean, forecast.sd, 0.001))
            scores = against_truth(truth, true, last, bands)
            found["true coverage"] = scores["coverage"]
            for statistic, group in itertools.product(("mean", "sd"), ("targets", "others")):
                found[f"{statistic} {group}"] = scores["distance"][statistic][group]["estimate"]
        print(f"  {method}:", ", ".join(f"{key} {value:.4f}" for key, value in found.items()), flush=True)


def main(real):
    with using_threads(1), tempfile.TemporaryDirectory() as cache:
        for seed, values in SETS.items():
            changes = {"simulate": dict(zip(("targets", "ld_noise", "founders"), values, strict=True))}
            changes = {f"simulate.{key}": value for key, value in changes["simulate"].items()}
            spec = load_spec(ForecastSpec, BUNDLED / "specs/er/quick.yaml", changes, seed)
            compare(values, spec, Path(cache))
        for name, files in REAL.items() if real.is_dir() else ():
            changes = {
                "data.sync": next(real.glob(f"{files}*.sync*")),
                "data.design": real / f"{files}.design.tsv",
            }
            compare(name, load_spec(ForecastSpec, BUNDLED / f"specs/er/{name}.yaml", changes), Path(cache))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else BUNDLED.parent / "shared" / "data")
