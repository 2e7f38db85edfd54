"""The `anneal` and `network` sections of a fit's spec."""

from typing import Literal

from pydantic import Field

from .spec import Section


def published_iterations(populations: int) -> int:
    return 300 if populations < 3 else 500


class Anneal(Section):
    """The paper's simulated annealing. The schedule is the published one, but for `runs`."""

    as_published: bool = False
    """Undo the five departures from the paper. Runs can then be degenerate or stall."""
    iterations: int | None = Field(default=None, ge=1, le=100_000)
    """Default: 300, or 500 with three or more populations."""
    runs: int = Field(default=1, ge=1, le=100)
    """Independent runs to select from; the paper has 10."""
    proposals: int = Field(default=10, ge=1, le=1000)
    """Proposals for each parameter in an iteration."""
    batches: int = Field(default=100, ge=1, le=100_000)
    """Training batches after an accepted proposal."""
    pretrain_sets: int = Field(default=10, ge=1, le=1000)
    """Random parameter sets to try at most in pre-training."""
    pretrain_batches: int = Field(default=800, ge=1, le=100_000)
    """Training batches on each of them."""
    pretrain_accuracy: float = Field(default=0.9, gt=0, le=1)
    """The accuracy that ends pre-training."""
    held_out: float = Field(default=0.1, gt=0, le=0.5)
    """The share of genomic blocks that training never sees."""

    def iterations_for(self, populations: int) -> int:
        return self.iterations or published_iterations(populations)

    def is_reduced(self, populations: int) -> bool:
        """Whether a run's schedule is shorter than the paper's."""
        paper = Anneal()
        fewer = self.iterations_for(populations) < published_iterations(populations)
        return fewer or self.pretrain_batches < paper.pretrain_batches or self.batches < paper.batches


class NetworkSettings(Section):
    """The discriminator."""

    pooling: Literal["sum", "max", "mean"] = "sum"
    """How the annealer's network pools over haplotypes. Unless `as_published`, a sum is divided by their
    number."""
    entropy: float = Field(default=0.0005, ge=0)
    """Weight of the entropy term."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """Of Adam."""
    batch: int = Field(default=50, ge=2, le=1000)
    """Real windows in a batch; it has as many simulated ones."""
    engine: Literal["auto", "numba", "keras", "plain"] = "auto"
    """`keras` runs on distinct haplotypes, `plain` on all of them. `auto`: `keras` on a GPU, else `numba`."""
