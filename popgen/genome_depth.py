"""Read depths, and the heterozygotes that calling loses at them."""

from typing import NamedTuple

import numpy as np

from .genome_reading import ChosenSamples, Reading, Source


class Depths(NamedTuple):
    mean: np.ndarray
    """(samples,) reads at a SNP."""
    dropout: np.ndarray
    """(samples, 2) see `Description.dropout`."""


def learn_depths(source: Source, samples: ChosenSamples, read: Reading, notes: list[str]) -> Depths | None:
    """None if the files give no depths."""
    return None
