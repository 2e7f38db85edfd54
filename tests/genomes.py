"""Small simulated genomes and generators for the tests of the fitting pipeline."""

import itertools

import numpy as np

from popgen.compiled import unpack
from popgen.fit_setup import set_up
from popgen.fit_spec import FitSpec
from popgen.gan_training import Training
from popgen.gan_windows import WindowSource
from popgen.spec import load_spec


def study(cache, model="im", haplotypes=(20, 14), bases=1e6, truth=None, **keys):
    """The spec and the set-up of a simulation study."""
    size = {"haplotypes": list(haplotypes), "bases": bases, "contig_bases": 5e5}
    spec = load_spec(FitSpec, {"model": model, "simulate": truth or {}, "study": size, "clean": True} | keys)
    return spec, set_up(spec, cache)


def training_of(spec):
    return Training(spec.network, "cpu", spec.S, spec.evaluation_windows)


def source_of(generator, snps=36):
    return WindowSource(generator, snps, np.ones(generator.layout.blocks, bool))


def write_vcf(path, contigs, *, phased=True, missing=None, ploidy=2):
    """`contigs` holds (name, length, 0-based positions, (SNPs, haplotypes) of 0 and 1).

    `missing` maps a (SNPs, samples) shape to the calls that are lost. Samples are s000, s001 and so on.
    """
    with open(path, "wb") as file:
        samples = contigs[0][3].shape[1] // ploidy
        header = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
        header += [f"##contig=<ID={name},length={length}>" for name, length, _, _ in contigs]
        names = "\t".join(f"s{i:03d}" for i in range(samples))
        file.write(
            "\n".join([*header, f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{names}\n"]).encode()
        )
        for name, _, positions, alleles in contigs:
            calls = alleles.reshape(len(alleles), samples, ploidy).astype(np.uint8)
            text = np.full((*calls.shape, 2), ord("|" if phased else "/"), np.uint8)
            text[..., 0] = (calls if phased else np.sort(calls, axis=2)) + ord("0")
            if missing:
                text[missing(calls.shape[:2]), :, 0] = ord(".")
            text[:, :, -1, 1] = ord("\t")
            text[:, -1, -1, 1] = ord("\n")
            for position, row in zip(positions.tolist(), text, strict=True):
                file.write(f"{name}\t{position + 1}\t.\tA\tC\t.\tPASS\t.\tGT\t".encode() + row.tobytes())
    return path


def write_panel(path, individuals):
    homes = np.repeat(list(individuals), list(individuals.values()))
    path.write_text("sample\tpop\n" + "".join(f"s{i:03d}\t{home}\n" for i, home in enumerate(homes)))
    return path


def contigs_of(genome, pieces=1):
    """A study's genome as `write_vcf` takes it, each contig cut at random into `pieces` scaffolds."""
    rng, contigs = np.random.default_rng(0), []
    for start, end in genome.segments:
        cuts = np.cumsum(np.append(0, rng.gamma(2, size=pieces)))
        for left, right in itertools.pairwise(start + (cuts / cuts[-1] * (end - start)).astype(int)):
            rows = slice(*np.searchsorted(genome.position, [left, right]))
            alleles = unpack(genome.alleles[rows], sum(genome.populations.values()))
            contigs.append((f"c{len(contigs)}", right - left, genome.position[rows] - left, alleles))
    return contigs


def uneven_missingness(samples, rng, share=0.1):
    """For `write_vcf`: some samples and some sites are much worse than others."""
    by_sample = rng.gamma(1.5, size=samples)
    by_sample *= share / by_sample.mean()
    return lambda shape: rng.random(shape) < np.outer(rng.gamma(2, 0.5, shape[0]), by_sample)


def write_holey_mask(path, contigs, rng, share=0.3):
    """Callable intervals that leave out `share` of the bases, in pieces of about 300."""
    with open(path, "w") as file:
        for name, length, _, _ in contigs:
            steps = rng.exponential([300, 300 / share - 300], (length // 300 + 20, 2)).astype(int) + 1
            for start, end in np.cumsum(steps).reshape(-1, 2).clip(max=length).tolist():
                if start < end:
                    file.write(f"{name}\t{start}\t{end}\n")
    return path
