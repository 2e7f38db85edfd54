"""Prepare a bgzipped VCF beside `bcftools view -Ou`, then fit it, at a tenth of the size and in full.

The VCF has 198 phased haplotypes. It repeats one msprime simulation of 5 Mb (N = 10,000, mut = 1.25e-8,
reco = 1.25e-8), so it is realistic locally and holds no more information than those 5 Mb.
"""

import argparse
import json
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from fresh_process import POPGEN, timed

SAMPLES, TILE, TILES_A_CONTIG = 99, 5_000_000, 20
MAX_RATIO, MAX_MEMORY, MAX_SCALING = 1.5, 2e9, 11


def with_depths(haplotypes, rng):
    """Each SNP's calls as GT:AD:DP, at a depth of about 20."""
    depth = rng.poisson(20, haplotypes[:, ::2].shape)
    dosage = haplotypes[:, ::2] + haplotypes[:, 1::2]
    alt, calls = rng.binomial(depth, dosage / 2), ("0/0", "0/1", "1/1")
    return [
        b"GT:AD:DP" + "".join(f"\t{calls[g]}:{d - a},{a}:{d}" for g, d, a in zip(*row, strict=True)).encode()
        for row in zip(dosage.tolist(), depth.tolist(), alt.tolist(), strict=True)
    ]


def simulate_tile(depths=False):
    """The position and the rest of the line, for each SNP."""
    import msprime
    import numpy as np

    trees = msprime.sim_ancestry(
        SAMPLES, population_size=10_000, sequence_length=TILE, recombination_rate=1.25e-8, random_seed=1
    )
    trees = msprime.sim_mutations(trees, 1.25e-8, model=msprime.BinaryMutationModel(), random_seed=1)
    haplotypes = trees.genotype_matrix()
    text = np.tile(np.frombuffer(b"\t0|0", np.uint8), (len(haplotypes), SAMPLES))
    text[:, 1::2] += haplotypes.astype(np.uint8)
    lines = (
        with_depths(haplotypes, np.random.default_rng(1))
        if depths
        else [b"GT" + one.tobytes() for one in text]
    )
    return [
        (int(position) + 1, b".\tA\tC\t.\tPASS\t.\t" + line)
        for position, line, row in zip(trees.sites_position, lines, haplotypes, strict=True)
        if row.min() < row.max()
    ]


def bgzf_block(text):
    from isal import isal_zlib

    packed = isal_zlib.compress(text, 2, -15) if text else b"\x03\0"
    header = bytes.fromhex("1f8b08040000000000ff060042430200") + struct.pack("<H", len(packed) + 25)
    return header + packed + struct.pack("<II", isal_zlib.crc32(text), len(text))


def write_vcf(path, tile, snps):
    tiles = -(-snps // len(tile))
    header = [
        "##fileformat=VCFv4.2",
        *(
            f"##contig=<ID={i + 1},length={TILE * TILES_A_CONTIG}>"
            for i in range(-(-tiles // TILES_A_CONTIG))
        ),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Reads of each allele">',
        '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Reads">',
        "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT" + "".join(f"\ts{i}" for i in range(SAMPLES)),
    ]
    with path.open("wb") as file:
        file.write(bgzf_block("\n".join([*header, ""]).encode()))
        for number in range(tiles):
            contig, offset = number // TILES_A_CONTIG + 1, number % TILES_A_CONTIG * TILE
            rows = tile[: snps - number * len(tile)]
            text = b"".join(b"%d\t%d\t%s\n" % (contig, offset + position, rest) for position, rest in rows)
            file.writelines(bgzf_block(text[start : start + 0xFF00]) for start in range(0, len(text), 0xFF00))
        file.write(bgzf_block(b""))


def prepare_here(vcf, cache):
    from popgen.genome_prepare import prepare_genome
    from popgen.genome_spec import GenomeData

    print(json.dumps(prepare_genome(GenomeData(vcf=vcf), Path(cache)).summary["snps"]))


def measure(tile, snps, folder):
    """The usage of preparing, of bcftools (None without it) and of a whole fit, preparing included."""
    vcf, spec = folder / f"{snps}.vcf.gz", folder / "spec.yaml"
    write_vcf(vcf, tile, snps)
    prepare = timed([sys.executable, __file__, "--prepare", vcf, folder / "prepared"])
    # Repeating 5 Mb makes some samples look related, and their private SNPs go with them.
    if not 0.95 * snps <= json.loads(prepare.output) <= snps:
        sys.exit(f"{prepare.output} SNPs were kept, of {snps}")
    peer = timed(["bcftools", "view", "-Ou", vcf], subprocess.DEVNULL) if shutil.which("bcftools") else None
    spec.write_text(f"model: const\ndata: {{vcf: {vcf.name}}}\nfixed: {{mut: 1.25e-8}}")
    return prepare, peer, timed([*POPGEN, "fit", spec, "--out", folder / f"run{snps}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snps", nargs="?", type=float, default=1e7, help="default 1e7")
    parser.add_argument("--depths", action="store_true", help="give every call AD and DP")
    parser.add_argument("--prepare", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.prepare:
        return prepare_here(*options.prepare)

    tile, snps, totals = simulate_tile(options.depths), int(options.snps), []
    with tempfile.TemporaryDirectory() as scratch:
        measure(tile, 10_000, Path(scratch))  # compiles what no run has yet
        for count in (snps // 10, snps):
            prepare, peer, fit = measure(tile, count, Path(scratch))
            totals.append((prepare.seconds, fit.seconds))
            print(f"{count:,} SNPs\n  prepare: {prepare}\n  prepare and fit: {fit}", flush=True)
            if peer:
                print(f"  bcftools: {peer}; preparing takes {prepare.seconds / peer.seconds:.2f} times that")
    growth = [full / tenth for tenth, full in zip(*totals, strict=True)]
    print("Ten times the SNPs take {:.1f} times as long to prepare, and {:.1f} to fit".format(*growth))
    if not peer:
        print("bcftools is not installed, so the ratio to it was not measured")
    slow = max(growth) > MAX_SCALING or (peer and prepare.seconds > MAX_RATIO * peer.seconds)
    return "a limit was missed" if slow or fit.peak_bytes > MAX_MEMORY else 0


if __name__ == "__main__":
    sys.exit(main())
