"""A run leaves the caller's process as it found it."""

import os
import subprocess
import sys

import pytest

CALLER = """
import os, random
from popgen.compute import load_keras, using_threads

state = random.getstate()
for _ in ("loads TensorFlow", "finds it loaded"):
    with using_threads(1):
        load_keras().layers.Dense(1)
        from tensorflow.python.framework import config
        assert config.is_op_determinism_enabled()
    assert not config.is_op_determinism_enabled()
    assert random.getstate() == state
    assert not {"KERAS_BACKEND", "TF_CPP_MIN_LOG_LEVEL"} & os.environ.keys()
config.enable_op_determinism()
with using_threads(1):
    pass
assert config.is_op_determinism_enabled()
"""


def test_determinism_seeds_and_environment_are_restored():
    if os.environ.get("KERAS_BACKEND", "tensorflow") != "tensorflow":
        pytest.skip("another backend of Keras is in use")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("KERAS_B", "TF_"))
    }
    done = subprocess.run([sys.executable, "-c", CALLER], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
