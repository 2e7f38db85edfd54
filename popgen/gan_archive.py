"""The plain discriminator as a `.keras` file, written without Keras, whose import takes a fifth of a short
fit.

The format is a zip of the layers' configuration and an HDF5 file of their weights. A test opens it with
Keras, and compares it with `gan_keras.build_network`.
"""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .gan_network import FILTERS_1, FILTERS_2, HIDDEN, TAPS, Architecture

#: Keras files the weights by each layer's class and its rank among those.
_WEIGHTED_LAYERS = ("conv2d", "conv2d_1", "dense", "dense_1", "dense_2")


def _configuration(architecture: Architecture) -> dict[str, Any]:
    layers: list[dict[str, Any]] = []

    def add(kind: str, source: Any, **config: Any) -> dict[str, Any]:
        """Returns a reference to the layer's output."""
        name, calls = f"{kind.lower()}_{len(layers)}", [{"args": [source], "kwargs": {}}] if source else []
        layer = {"module": "keras.layers", "class_name": kind, "config": config | {"name": name}}
        layers.append(layer | {"name": name, "inbound_nodes": calls})
        output = {"shape": [], "dtype": "float32", "keras_history": [name, 0, 0]}
        return {"class_name": "__keras_tensor__", "config": output}

    rows, pooled = sum(architecture.rows), []
    x = add("InputLayer", None, batch_shape=[None, rows, architecture.snps, 2], dtype="float32")
    for filters in (FILTERS_1, FILTERS_2):
        x = add("Conv2D", x, filters=filters, kernel_size=[1, TAPS], activation="relu")
        x = add("MaxPooling2D", x, pool_size=[1, 2])
    pool = "MaxPooling2D" if architecture.pooling == "max" else "AveragePooling2D"
    for count, end in zip(architecture.rows, np.cumsum(architecture.rows).tolist(), strict=True):
        own = add(
            pool, add("Cropping2D", x, cropping=[[end - count, rows - end], [0, 0]]), pool_size=[count, 1]
        )
        scale = count if architecture.pooling == "sum" else 1
        pooled.append(add("Flatten", add("Rescaling", own, scale=scale, offset=0)))
    x = add("Concatenate", pooled)
    for _ in range(2):
        x = add("Dropout", add("Dense", x, units=HIDDEN, activation="relu"), rate=0.5)
    add("Dense", x, units=architecture.outputs)
    ends = {"input_layers": [layers[0]["name"], 0, 0], "output_layers": [layers[-1]["name"], 0, 0]}
    config = {"name": "discriminator", "layers": layers} | ends
    return {"module": "keras", "class_name": "Model", "config": config}


def save_network(architecture: Architecture, weights: np.ndarray, path: Path) -> None:
    """`keras.models.load_model` opens the file without popgen."""
    stored = io.BytesIO()
    with h5py.File(stored, "w") as file:
        for index, part in enumerate(architecture.split(weights)):
            file[f"layers/{_WEIGHTED_LAYERS[index // 2]}/vars/{index % 2}"] = part
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "metadata.json", json.dumps({"keras_version": "3", "distance_unit": architecture.distance_unit})
        )
        archive.writestr("config.json", json.dumps(_configuration(architecture)))
        archive.writestr("model.weights.h5", stored.getvalue())
