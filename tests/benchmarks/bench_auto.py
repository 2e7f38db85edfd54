"""`auto` beside phlash and GADMA2, on the same simulated genomes.

The peers live in environments of their own: name their interpreters in PHLASH_PYTHON and GADMA_PYTHON. One
that is not named is left out.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import demes
import numpy as np
from fresh_process import timed

sys.path.insert(0, str(Path(__file__).parents[1]))
from auto_histories import PUBLISHED, TIMES, curve_score, published_curve, random_split
from fit_studies import log_sizes, study_of

from popgen.compiled import unpack
from popgen.compute import using_threads
from popgen.fit_auto import auto

MAX_ERROR_RATIO, MAX_TIME_RATIO = 0.8, 0.25
#: The first of `random_split`'s isolation, steady migration and secondary contact. GADMA2 gets this many
#: times our CPU time.
SPLITS, GADMA_TIME = (1, 2, 3), 10


def fitted(problem):
    started = time.process_time()
    return auto(problem, np.random.default_rng(1), 1), time.process_time() - started


def phlash(python, problem, folder):
    """Its log sizes, and its CPU seconds."""
    genome, haplotypes = problem.generator.layout.genome, problem.generator.layout.haplotypes
    heterozygous, spectra = [], []
    for start, end in genome.segments:
        rows = slice(*np.searchsorted(genome.position, [start, end]))
        alleles = unpack(genome.alleles[rows], haplotypes)
        heterozygous.append(np.zeros((haplotypes // 2, -((start - end) // 100)), np.int8))
        np.add.at(
            heterozygous[-1].T, (genome.position[rows] - start) // 100, alleles[:, ::2] != alleles[:, 1::2]
        )
        spectra.append(np.bincount(alleles.sum(axis=1, dtype=int), minlength=haplotypes + 1)[1:-1])
    np.savez(folder / "data.npz", heterozygous=heterozygous, spectra=spectra, mut=problem.mut, times=TIMES)
    usage = timed(
        [python, Path(__file__).with_name("peer_phlash.py"), folder / "data.npz", folder / "out.npy"]
    )
    return np.load(folder / "out.npy"), usage.cpu_seconds


def curves(individuals, folder):
    ours, theirs = [], []
    for name, (bases, contig) in PUBLISHED.items():
        graph = published_curve(name)
        problem = study_of(graph, [2 * individuals], bases, 1, folder, contig)
        found, seconds = fitted(problem)
        ours.append([*curve_score(graph, *log_sizes(found.curves[0], TIMES)), seconds])
        if python := os.environ.get("PHLASH_PYTHON"):
            sizes, seconds = phlash(python, problem, folder)
            theirs.append([*curve_score(graph, *sizes), seconds])
        print(name, *(np.round(rows[-1], 2) for rows in (ours, theirs) if rows), flush=True)
    print(
        "Mean error, from 1,000, share held, CPU s:",
        *(np.mean(r, axis=0).round(2) for r in (ours, theirs) if r),
    )
    if not theirs:
        return True
    error, *_, seconds = np.mean(ours, axis=0) / np.mean(theirs, axis=0)
    print(f"Of phlash's: {error:.2f} of the error (target {MAX_ERROR_RATIO}), {seconds:.2f} of the time")
    return error <= MAX_ERROR_RATIO and seconds <= MAX_TIME_RATIO


def gadma(python, problem, seconds, folder):
    """The split time of its best model after so many CPU seconds, with up to two epochs on either side."""
    genome, sizes = problem.generator.layout.genome, list(problem.generator.samples.values())
    halves = np.split(unpack(genome.alleles[:], sum(sizes)), sizes[:1], axis=1)
    joint = np.zeros(np.add(sizes, 1), int)
    np.add.at(joint, tuple(half.sum(axis=1, dtype=int) for half in halves), 1)
    counts = " ".join(map(str, joint.ravel()))
    (folder / "joint.fs").write_text(f'{sizes[0] + 1} {sizes[1] + 1} unfolded "A" "B"\n{counts}\n')
    settings = {
        "Input data": folder / "joint.fs",
        "Outgroup": False,
        "Output directory": folder / "gadma",
        "Mutation rate": problem.mut,
        "Sequence length": problem.generator.layout.visible.total,
        "Initial structure": [1, 1],
        "Final structure": [2, 2],
        "Engine": "moments",
    }
    (folder / "settings").write_text("".join(f"{key}: {value}\n" for key, value in settings.items()))
    timed([python, Path(__file__).with_name("peer_gadma.py"), folder / "settings", str(seconds)])
    (best,) = folder.glob("gadma/1/current_best*demes*.yml")
    return demes.load(best).in_generations()["A"].start_time


def splits(python, folder):
    errors = []
    for seed in SPLITS:
        name, graph, truth = random_split(seed)
        problem = study_of(graph, [20, 20], 5e7, seed, folder, 5e5)
        found, seconds = fitted(problem)
        (own := folder / name).mkdir()
        estimates = found.estimates["T_split"].value, gadma(python, problem, GADMA_TIME * seconds, own)
        errors.append(abs(np.divide(estimates, truth) - 1))
        print(
            f"{name}: split off by {errors[-1][0]:.0%} in {seconds:.0f} CPU s; GADMA2 {errors[-1][1]:.0%}",
            flush=True,
        )
    ours, theirs = np.mean(errors, axis=0)
    return ours <= theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("individuals", nargs="*", type=int, default=[10], help="for the curves; default 10")
    with tempfile.TemporaryDirectory() as folder, using_threads(None):
        met = [curves(count, Path(folder)) for count in parser.parse_args().individuals]
        if python := os.environ.get("GADMA_PYTHON"):
            met.append(splits(python, Path(folder)))
    return 0 if all(met) else "a limit was missed"


if __name__ == "__main__":
    sys.exit(main())
