"""`popgen simulate`: genomes with a known truth, from a fitted model, by msprime."""

import json
from pathlib import Path
from typing import Any

import demes
import numpy as np

from .compute import track
from .errors import PopgenError
from .fit_report import RESULT_FORMAT
from .genome_store import ploidy_of
from .runs import read_result
from .sim_generator import Generator, Scenario
from .sim_models import GENOME_PARAMETERS
from .sim_regions import GeneticMap
from .spec import user_path
from .storage import check_replaceable, new_hdf5, open_hdf5, recorded
from .tables import write_table

FORMAT = "popgen-generator/1"
MAX_CONTIG_BASES, MAX_CONTIGS = 300_000_000, 100_000
_MAP_POINTS = 100_000


def read_joint_fit(run: Path) -> dict[str, Any]:
    """The result of a run that has one history for all its populations."""
    if "by_population" in (result := read_result(run, RESULT_FORMAT)):
        raise PopgenError(
            f"{run}: its populations were fitted one by one, so it has no joint history; fit one or two of "
            f"them, or give a `model`"
        )
    return result


def write_generator(path: Path, generator: Generator, scenario: Scenario) -> None:
    """All that simulation needs beside `model.yaml`, so that a run folder stands on its own."""
    settings = {
        "values": dict(scenario.values),
        "samples": generator.samples,
        "populations": list(generator.layout.genome.populations),
        "rate_block": generator.rate_block,
    }
    with new_hdf5(path, FORMAT) as file:
        file.attrs["settings"] = json.dumps(settings)
        if generator.genetic_map:
            file["map_position"] = generator.genetic_map.position[:_MAP_POINTS]
            file["map_morgans"] = generator.genetic_map.morgans[:_MAP_POINTS]


def simulate(
    run: str | Path,
    *,
    out: str | Path,
    length: float = 1e6,
    contigs: int = 1,
    seed: int = 1,
    force: bool = False,
) -> list[Path]:
    """Simulate `contigs` contigs of `length` bases with the fit's samples, rates and their variation.

    `out` ends in .vcf, .vcf.gz or .trees. A VCF is phased and complete, and gets a panel beside it.
    `force` replaces earlier simulations that nobody has changed. Returns the files written.
    """
    import pysam

    from .sim_msprime import simulate_contigs

    run, out = user_path(run), user_path(out)
    ending = next((end for end in (".vcf.gz", ".vcf", ".trees") if out.name.lower().endswith(end)), None)
    if ending is None:
        raise PopgenError(f"{out}: expected a name that ends in .vcf, .vcf.gz or .trees")
    if not (1 <= length <= MAX_CONTIG_BASES and 1 <= contigs <= MAX_CONTIGS and seed >= 0):
        raise PopgenError(
            f"expected 1 to {MAX_CONTIGS:,} contigs of 1 to {MAX_CONTIG_BASES:,} bases, and a seed from 0"
        )
    if ending == ".trees" and contigs > 1:
        raise PopgenError(f"{out}: a tree sequence holds one contig; write a VCF, or one file for each seed")
    read_joint_fit(run)
    written = [out] if ending == ".trees" else [out, out.with_name(out.name[: -len(ending)] + ".panel.tsv")]
    for path in written:
        check_replaceable(path, force)
    with open_hdf5(run / "generator.h5", FORMAT) as file:
        settings = json.loads(file.attrs["settings"])
        rates = (
            GeneticMap(file["map_position"][()], file["map_morgans"][()], "stretch")
            if "map_position" in file
            else None
        )
    samples, bases = settings["samples"], int(length)
    made = simulate_contigs(
        demes.load(run / "model.yaml"),
        samples,
        # A run stores the parameters that its version had.
        {name: one.usual for name, one in GENOME_PARAMETERS.items()} | settings["values"],
        [bases] * contigs,
        np.random.default_rng(seed),
        block_bases=settings["rate_block"],
        genetic_map=rates,
    )
    if ending == ".trees":
        with recorded(out) as scratch:
            next(made).dump(scratch)
        return written

    ploidy = ploidy_of(samples.values())
    homes = np.repeat(settings["populations"], [count // ploidy for count in samples.values()]).tolist()
    names = [f"sim{number:04d}" for number in range(1, len(homes) + 1)]
    header = [
        "##fileformat=VCFv4.2",
        "##source=popgen simulate (msprime); REF is the ancestral allele",
        *(f"##contig=<ID={number},length={bases}>" for number in range(1, contigs + 1)),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *names]),
    ]
    with (
        recorded(out) as scratch,
        pysam.BGZFile(str(scratch), "wb", None) if ending == ".vcf.gz" else scratch.open("wb") as file,
    ):
        file.write("\n".join([*header, ""]).encode())
        for number, trees in enumerate(track(made, "Simulating", total=contigs), 1):
            calls = np.tile(np.frombuffer(b"0|0\t" if ploidy == 2 else b"0\t", np.uint8), len(names))
            calls[-1] = ord("\n")
            for variant in trees.variants(copy=False):
                calls[::2] = variant.genotypes + ord("0")
                reference, *others = variant.alleles
                alternatives = ",".join(map(str, others)) or "."
                site = f"{number}\t{int(variant.site.position) + 1}\t.\t{reference}\t{alternatives}"
                file.write(f"{site}\t.\tPASS\t.\tGT\t".encode() + calls.tobytes())
    with recorded(written[1]) as scratch:
        write_table(scratch, ["sample", "population"], zip(names, homes, strict=True))
    return written
