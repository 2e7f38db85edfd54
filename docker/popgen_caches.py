"""Loaded by every Python process of the images, whose root is read-only and whose user may have no home.

Caches go under $POPGEN_IMAGE_CACHE or, without it, to a private temporary folder that ends with the process.
Numba's starts as a copy of what the image's build compiled, which serves processors of the builder's kind.
"""

import contextlib
import os
import shutil
import tempfile

if "POPGEN_IMAGE_CACHE" not in os.environ:
    _scratch = tempfile.TemporaryDirectory(prefix="popgen-")
    os.environ["POPGEN_IMAGE_CACHE"] = _scratch.name
for _variable in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR", "KERAS_HOME", "XDG_CACHE_HOME", "CUDA_CACHE_PATH"):
    os.environ.setdefault(_variable, os.path.join(os.environ["POPGEN_IMAGE_CACHE"], _variable.lower()))
if not os.path.exists(_compiled := os.environ["NUMBA_CACHE_DIR"]):
    # Of processes that start together, one renames its copy into place.
    with (
        contextlib.suppress(OSError),
        tempfile.TemporaryDirectory(dir=os.environ["POPGEN_IMAGE_CACHE"]) as _copy,
    ):
        os.rename(shutil.copytree("/opt/compiled", os.path.join(_copy, "numba")), _compiled)
