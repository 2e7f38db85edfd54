"""The compiled network and the Keras one on distinct rows, against the published network on all rows."""

import numpy as np
import pytest
from genomes import source_of, study

from popgen.compiled import EVEN_BITS, ONE, pack, unpack
from popgen.gan_archive import save_network
from popgen.gan_matmul import product, product_back
from popgen.gan_network import Architecture
from popgen.gan_numba import CompiledDiscriminator
from popgen.gan_spec import NetworkSettings
from popgen.gan_training import new_discriminator
from popgen.gan_windows import Windows


def compiled_gradient(network, windows, labels):
    """Of the loss without dropout, ordered as the weights."""
    network._run(windows, labels, None)
    return network._slopes.sum(axis=0) * 2 / labels.size


def random_windows(shape, count, rng):
    """Haplotypes copied from a few founders, so that rows repeat; some windows are padded."""
    n = sum(shape.haplotypes)
    founders = rng.random((count, shape.snps, 7)) < 0.3
    bits = founders[:, :, rng.integers(7, size=n)] ^ (rng.random((count, shape.snps, n)) < 0.004)
    present = np.ones((count, shape.snps), bool)
    present[0, :5] = present[0, -4:] = present[1] = False
    alleles = pack(bits & present[..., None])
    if not shape.phased:
        alleles = (alleles | alleles >> ONE) & EVEN_BITS | (alleles & alleles >> ONE & EVEN_BITS) << ONE
    return Windows(alleles, (rng.exponential(200, present.shape) * present).astype(np.float32), present)


def keras_pass(shape, weights, windows, labels, distinct):
    from popgen import gan_keras

    tf = pytest.importorskip("tensorflow")
    model = gan_keras.build_network(shape, weights, distinct=distinct)
    inputs = (gan_keras.encode_distinct if distinct else gan_keras.encode)(windows, shape)
    with tf.GradientTape() as tape:
        logits = model(inputs, training=False)
        loss = tf.reduce_mean(gan_keras.window_loss(labels, logits, 0.2))
    slopes = tape.gradient(loss, model.trainable_variables)
    return logits.numpy(), np.concatenate([slope.numpy().ravel() for slope in slopes])


SHAPES = [
    Architecture((70,), True, 36, 500, "sum"),
    Architecture((40, 30), True, 36, 500, "max"),
    Architecture((40, 30), False, 36, 500, "sum"),
    Architecture((20, 50, 66), True, 55, 500, "mean", outputs=3),
    Architecture((12,), False, 16, 500, "max"),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_keras_opens_the_saved_network(shape, tmp_path):
    from popgen import gan_keras

    rng = np.random.default_rng(3)
    weights = shape.initial_weights(rng)
    weights += rng.normal(0, 0.01, len(weights)).astype(np.float32)
    save_network(shape, weights, tmp_path / "a.keras")
    inputs = gan_keras.encode(random_windows(shape, 5, rng), shape)
    opened = gan_keras.keras.models.load_model(tmp_path / "a.keras")
    expected = gan_keras.build_network(shape, weights, distinct=False)(inputs)
    np.testing.assert_allclose(opened(inputs), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_fast_paths_have_the_outputs_and_gradients_of_the_plain_network(shape):
    rng = np.random.default_rng(3)
    windows = random_windows(shape, 30, rng)
    labels = (rng.random((30, shape.outputs)) < 0.5).astype(np.float32)
    weights = shape.initial_weights(rng)
    weights += rng.normal(0, 0.01, len(weights)).astype(np.float32)
    logits, slopes = keras_pass(shape, weights, windows, labels, distinct=False)
    compiled = CompiledDiscriminator(shape, NetworkSettings(entropy=0.2), weights)
    for fast_logits, fast_slopes in (
        keras_pass(shape, weights, windows, labels, distinct=True),
        (compiled.logits(windows), compiled_gradient(compiled, windows, labels)),
    ):
        np.testing.assert_allclose(fast_logits, logits, rtol=1e-3, atol=1e-4)
        for fast, plain in zip(shape.split(fast_slopes), shape.split(slopes), strict=True):
            assert np.linalg.norm(fast - plain) < 1e-3 * np.linalg.norm(plain)


def test_compiled_adam_is_that_of_keras():
    from popgen.gan_keras import keras
    from popgen.gan_numba import _adam

    rng = np.random.default_rng(0)
    ours, moments = rng.normal(size=50).astype(np.float32), np.zeros((2, 50), np.float32)
    theirs, optimiser = keras.Variable(ours.copy()), keras.optimizers.Adam(0.01)
    for step in range(1, 6):
        slopes = rng.normal(size=(3, 50)).astype(np.float32)
        optimiser.apply([keras.ops.convert_to_tensor(slopes.mean(axis=0))], [theirs])
        _adam(ours, moments, slopes, np.float32(1 / 3), step, 0.01)
    np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)


@pytest.mark.parametrize(("haplotypes", "published"), [((198,), 76_577), ((98, 98), 125_729)])
def test_as_many_weights_as_the_published_network(haplotypes, published):
    assert len(Architecture(haplotypes, True, 36, 5e4).initial_weights(np.random.default_rng(0))) == published


def test_order_counts_between_populations_but_not_within():
    rng = np.random.default_rng(1)
    shape = Architecture((30, 30), True, 36, 500)
    network, windows = (
        CompiledDiscriminator(shape, NetworkSettings(), shape.initial_weights(rng)),
        random_windows(shape, 8, rng),
    )

    def logits(order):
        return network.logits(windows._replace(alleles=pack(unpack(windows.alleles, 60)[..., order])))

    within = np.concatenate([rng.permutation(30), 30 + rng.permutation(30)])
    np.testing.assert_allclose(logits(within), network.logits(windows), rtol=1e-4, atol=1e-4)
    assert not np.allclose(logits(within[::-1]), network.logits(windows), rtol=1e-2)


@pytest.mark.parametrize("engine", ["numba", "keras"])
def test_training_learns_and_resumes_exactly(engine, tmp_path):
    generator = study(tmp_path, "const", [16])[1].generator
    source, rng = source_of(generator), np.random.default_rng(0)
    sparse = generator.scenario(generator.model.defaults() | {"Ne": 3000})
    shape, labels = Architecture((16,), True, 36, 400, "mean"), np.repeat(np.float32([[1], [0]]), 20, axis=0)
    batches = [
        Windows(
            *map(np.concatenate, zip(source.real(20, rng)[0], source.simulated(sparse, 20, rng), strict=True))
        )
        for _ in range(40)
    ]

    def steps(network, numbers):
        return [network.step(batches[i], labels, np.random.default_rng(i)) for i in numbers]

    first, second = (
        new_discriminator(shape, NetworkSettings(engine=engine, batch=20), "cpu", np.random.default_rng(1))
        for _ in "ab"
    )
    steps(first, range(35))
    second.restore(first.state())
    logits = steps(first, range(35, 40))
    steps(second, range(35, 40))
    assert np.array_equal(first.weights, second.weights)
    assert ((np.array(logits) > 0) == labels).mean() > 0.85


def test_a_checkpoint_of_one_engine_resumes_on_the_other():
    rng, shape = np.random.default_rng(0), Architecture((16,), True, 36, 400, "mean")
    windows, labels = random_windows(shape, 8, rng), np.repeat(np.float32([[1], [0]]), 4, axis=0)
    first, second = (
        new_discriminator(shape, NetworkSettings(engine=engine, batch=4), "cpu", rng)
        for engine in ("numba", "keras")
    )
    for steps, (trained, resumed) in enumerate([(first, second), (second, first)], 1):
        trained.step(windows, labels, rng)
        resumed.restore(trained.state())
        np.testing.assert_equal(resumed.state(), trained.state())
        np.testing.assert_allclose(resumed.logits(windows), trained.logits(windows), atol=1e-4)
        assert resumed.state()["steps"] == steps
        assert resumed.state()["moments"][0].min() < 0 <= resumed.state()["moments"][1].min()


@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("rows", [0, 1, 77])
def test_sparse_products_equal_numpys(rows, share):
    rng = np.random.default_rng(rows)
    x, d_out = (
        rng.standard_normal((rows, n), np.float32) * (rng.random((rows, n)) < share) for n in (32, 64)
    )
    kernel, out = rng.standard_normal((32, 64), np.float32), np.full((rows + 1, 64), np.nan, np.float32)
    d_x, d_kernel = np.ones_like(x), np.ones((64, 32), np.float32)
    product(x, kernel, out[:rows])
    product_back(x, kernel.T.copy(), d_out, d_x, d_kernel)
    np.testing.assert_allclose(out[:rows], x @ kernel, atol=1e-4)
    np.testing.assert_allclose(d_x, 1 + d_out @ kernel.T, atol=1e-4)
    np.testing.assert_allclose(d_kernel, 1 + d_out.T @ x, atol=1e-4)
    assert np.isnan(out[rows]).all()
