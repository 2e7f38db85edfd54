"""The VAE one window at a time, as the paper has it. Import it after `compute.load_keras()`."""

import keras
from keras import ops

from popgen.er_network import _centred, _through


class PerWindow(keras.Model):
    """The twin of `VaeNetwork.call`: each example is a whole window, (example, SNP, time)."""

    def __init__(self, network):
        super().__init__()
        self.network = network
        self.built = True

    def call(self, inputs):
        (frequencies, present, noise), network = inputs, self.network
        embedding = network.embed(frequencies)
        encoded = _through(network.encoder, _centred(frequencies))
        centre = slice(network.halo, network.halo + 1)
        scores = ops.sum(embedding * embedding[:, centre], -1)
        attention = ops.softmax(ops.where(present > 0, scores, -1e9))
        context = ops.sum(attention[..., None] * encoded, 1, keepdims=True)
        return network._decode(network.own(encoded[:, centre]) + network.context(context), noise)
