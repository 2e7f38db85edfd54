"""Simulated calls, and the steps of observation that decide genotypes: mutation, inbreeding and errors."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from .compiled import EVEN_BITS, ONE, bare_njit, exponential, inlined, lowest_bit, popcount, uniform
from .genome_depth import RARE_COPIES
from .genome_store import Genome
from .sim_models import Values, inbreeding_names

#: The gaps between rarer errors would overflow an integer.
_NEGLIGIBLE = 1e-12


class Calls(NamedTuple):
    """Regions on their way through the steps. Positions are on the genome's axis."""

    offsets: np.ndarray
    position: np.ndarray
    #: (SNPs, words) a bit for each haplotype that carries the allele, and for each that was called.
    alleles: np.ndarray
    called: np.ndarray
    #: (SNPs,) false once a step has dropped the SNP.
    kept: np.ndarray
    #: (regions, 2) where each region stands.
    places: np.ndarray


@inlined
def count_bits(bits: np.ndarray, row: int) -> int:
    count = 0
    for w in range(bits.shape[1]):
        count += popcount(bits[row, w])
    return count


@bare_njit()
def _merge_repeats(calls: Calls, state: np.ndarray) -> None:
    for r in range(len(calls.places)):
        first = calls.offsets[r]
        for row in range(first + 1, calls.offsets[r + 1]):
            if calls.position[row] != calls.position[first]:
                first = row
                continue
            calls.kept[first] &= uniform(state) < 1 / 3
            calls.kept[row] = False
            for w in range(calls.alleles.shape[1]):
                calls.alleles[first, w] ^= calls.alleles[row, w]


class FiniteSites:
    """A second mutation at a base makes a third allele two times in three (Jukes and Cantor 1969), and the
    site is then no biallelic SNP."""

    @classmethod
    def learn(cls, genome: Genome) -> Self:
        return cls()

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        _merge_repeats(calls, state)

    def describe(self, values: Values) -> str:
        return ""


@njit(cache=True, nogil=True)
def _inbreed(calls: Calls, coefficient: np.ndarray, state: np.ndarray) -> None:
    for r in range(len(calls.places)):
        autozygous = np.zeros(calls.alleles.shape[1], np.uint64)
        for sample, chance in enumerate(coefficient):
            if uniform(state) < chance:
                autozygous[sample >> 5] |= ONE << np.uint64(2 * sample & 63)
        for row in range(calls.offsets[r], calls.offsets[r + 1]):
            for w, first in enumerate(autozygous):
                calls.alleles[row, w] = (
                    calls.alleles[row, w] & ~(first << ONE) | (calls.alleles[row, w] & first) << ONE
                )


@dataclass(frozen=True)
class Inbreeding:
    """With chance F, an individual's two haplotypes are one throughout a region."""

    #: Of each population, by the name of its F.
    individuals: dict[str, int]

    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        counts = [count // 2 for count in genome.populations.values()]
        return (
            cls(dict(zip(inbreeding_names(len(counts)), counts, strict=True))) if genome.ploidy == 2 else None
        )

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        if any(coefficients := [float(values[name]) for name in self.individuals]):
            _inbreed(calls, np.repeat(coefficients, list(self.individuals.values())), state)

    def describe(self, values: Values) -> str:
        return "inbreeding" if any(values[name] for name in self.individuals) else ""


@bare_njit()
def _drop_out(calls: Calls, chances: np.ndarray, joint: bool, state: np.ndarray) -> None:
    haplotypes = 2 * len(chances)
    for row in range(len(calls.kept)):
        derived = count_bits(calls.alleles, row)
        kind = int(min(derived, haplotypes - derived) > RARE_COPIES)
        derived_is_ref = (
            2 * derived > haplotypes if joint or not kind else uniform(state) * haplotypes < derived
        )
        for w in range(calls.alleles.shape[1]):
            heterozygous = (calls.alleles[row, w] ^ calls.alleles[row, w] >> ONE) & EVEN_BITS
            while heterozygous:
                bit = lowest_bit(heterozygous)
                heterozygous &= heterozygous - ONE
                own = chances[32 * w + bit // 2]
                to_ref, to_alt = own[kind, 0], own[kind, 1]
                draw, both = uniform(state), np.uint64(3) << np.uint64(bit)
                if draw < to_ref + to_alt:
                    calls.alleles[row, w] &= ~both
                    if (draw < to_ref) == derived_is_ref:
                        calls.alleles[row, w] |= both


@dataclass(frozen=True)
class Dropout:
    """Few reads may show only one of a heterozygote's alleles.

    A joint caller errs toward the major allele, and others toward REF, which is a random haplotype's.
    """

    chances: np.ndarray
    joint: bool

    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        return (
            cls(np.array(genome.dropout), genome.joint_calls)
            if genome.ploidy == 2 and np.any(genome.dropout)
            else None
        )

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        _drop_out(calls, self.chances, self.joint, state)

    def describe(self, values: Values) -> str:
        lost = self.chances[:, 1].sum(axis=1).mean()
        return f"calls at the samples' own depths, which miss {lost:.1%} of common heterozygotes"


@bare_njit()
def _swap_genotypes(calls: Calls, first: int, samples: int, share: float, state: np.ndarray) -> None:
    """Among so many samples from the `first`."""
    rate, both = -np.log1p(-share), np.uint64(3)
    cell = int(exponential(state) / rate)
    while cell < len(calls.kept) * samples:
        row, own = cell // samples, first + cell % samples
        other = first + int(uniform(state) * samples)
        here, there = np.uint64(2 * own & 63), np.uint64(2 * other & 63)
        genotype = calls.alleles[row, own >> 5] >> here & both
        if popcount(genotype) == 1:
            change = genotype ^ calls.alleles[row, other >> 5] >> there & both
            calls.alleles[row, own >> 5] ^= change << here
            calls.alleles[row, other >> 5] ^= change << there
        cell += 1 + int(exponential(state) / rate)


@dataclass(frozen=True)
class GenotypeErrors:
    """Heterozygotes that are missed, and as many that are false, leave every count as it is but blur linkage.
    So the share `genotype_error` of them swap genotypes with another sample of their population."""

    individuals: tuple[int, ...]

    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        return cls(tuple(count // 2 for count in genome.populations.values())) if genome.ploidy == 2 else None

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        if (share := float(values["genotype_error"])) > _NEGLIGIBLE:
            for end, count in zip(itertools.accumulate(self.individuals), self.individuals, strict=True):
                _swap_genotypes(calls, end - count, count, share, state)

    def describe(self, values: Values) -> str:
        return "errors in genotypes" if values["genotype_error"] else ""


@njit(cache=True, nogil=True)
def _with_false_calls(calls: Calls, haplotypes: int, share: float, state: np.ndarray) -> Calls:
    singletons = 0
    for row in range(len(calls.kept)):
        singletons += calls.kept[row] and count_bits(calls.alleles, row) in (1, haplotypes - 1)
    spacing = (calls.places[:, 1] - calls.places[:, 0]).sum() / (singletons * share / (1 - share) + 1e-9)
    # `source` is a row of `calls`, or below zero a haplotype with a false call.
    source, position, offsets = [0], [0], np.zeros_like(calls.offsets)
    for r, (start, end) in enumerate(calls.places):
        false = start + spacing * exponential(state)
        for row in range(calls.offsets[r], calls.offsets[r + 1] + 1):
            limit = calls.position[row] if row < calls.offsets[r + 1] else end
            while false < limit:
                source.append(-1 - int(uniform(state) * haplotypes))
                position.append(int(false))
                false += spacing * exponential(state)
            if row < calls.offsets[r + 1] and calls.kept[row]:
                source.append(row)
                position.append(limit)
        offsets[r + 1] = len(source) - 1
    alleles = np.zeros((offsets[-1], calls.alleles.shape[1]), np.uint64)
    called = np.empty_like(alleles)
    for row, origin in enumerate(source[1:]):
        for w in range(alleles.shape[1]):
            called[row, w] = calls.called[0, w]
            alleles[row, w] = calls.alleles[origin, w] if origin >= 0 else np.uint64(0)
        if origin < 0:
            alleles[row, ~origin >> 6] = ONE << np.uint64(~origin & 63)
    return Calls(
        offsets, np.array(position[1:]), alleles, called, np.ones(len(alleles), np.bool_), calls.places
    )


@dataclass(frozen=True)
class FalseCalls:
    """A positive `singleton_error` is the share of singletons that are errors, alike in all samples and
    bases."""

    haplotypes: int

    @classmethod
    def learn(cls, genome: Genome) -> Self:
        return cls(sum(genome.populations.values()))

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> Calls | None:
        share = float(values["singleton_error"])
        return _with_false_calls(calls, self.haplotypes, share, state) if share > 0 else None

    def describe(self, values: Values) -> str:
        return "false singletons" if values["singleton_error"] > 0 else ""
