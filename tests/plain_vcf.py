"""The plain twin of the compiled VCF reader: htslib parses, and sets of alleles decide."""

import re
import subprocess
from collections import defaultdict

import pysam

from popgen.vcf import MAX_SNPS, MAX_SNPS_BY_INDEL


def _call(cell):
    call = cell.get("GT", (None,))
    unread = 0 in (cell.get("DP"), cell.get("MIN_DP")) and (len(call) == 1 or not cell.phased)
    return (None,) if unread else call


def pysam_records(path, samples):
    """(contig, position, alleles, passed, a tuple of allele numbers for each sample)."""
    with pysam.VariantFile(str(path)) as file:
        for record in file:
            calls = [_call(record.samples[name]) for name in samples]
            yield record.chrom, record.pos, record.alleles, set(record.filter) <= {"PASS"}, calls


def bcftools_records(path, samples):
    """The same, from `bcftools query`."""
    layout = r"%CHROM\t%POS\t%REF,%ALT\t%FILTER[\t%GT]\n"
    command = ["bcftools", "query", "-u", "-f", layout, str(path)]
    order = subprocess.run(
        [*command[:2], "-l", path], capture_output=True, text=True, check=True
    ).stdout.split()
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        contig, position, alleles, filters, *cells = line.split("\t")
        calls = [
            [None if a == "." else int(a) for a in re.split("[|/]", cells[order.index(s)])] for s in samples
        ]
        yield contig, int(position), alleles.split(","), filters in ("PASS", "."), calls


def plain_changes(ref, alt):
    """An allele as [(offset, base)], with no base for what is no SNP. Every place for a gap is tried."""
    ref, alt = ref.upper(), alt.upper()
    shared = min(len(ref), len(alt))

    def mismatches(gap):
        old, new = (
            [*text[:gap], *text[len(text) - shared + gap :]] for text in (list(enumerate(ref)), list(alt))
        )
        return [(i, a, b) for (i, a), b in zip(old, new, strict=True) if a != b]

    gap = min(range(shared + 1), key=lambda gap: len(mismatches(gap)))
    indel = [] if len(ref) == len(alt) else [(max(gap - 1, 0), None)]
    snps = [snp for snp in mismatches(gap) if (snp[0], None) not in indel]
    if len(snps) > (MAX_SNPS_BY_INDEL if indel else MAX_SNPS) or any({a, b} - {*"ACGT"} for _, a, b in snps):
        return [(0, None)]
    return [(i, b) for i, _, b in snps] + indel or [(0, None)]


def plain_snps(records, ploidy=2, inbred=False):
    """{(contig, position): a character of `01.` for each haplotype} of the biallelic, segregating SNPs."""
    sites = defaultdict(list)
    for contig, position, alleles, passed, calls in records:
        haplotypes = []
        for call in calls:
            lacking = None in call or (inbred and len(set(call)) > 1)
            haplotypes += ([None] * ploidy if lacking else list(call))[: 1 if inbred else ploidy]
        for allele in set(haplotypes) - {0, None} if passed and position else ():
            changes = plain_changes(alleles[0], alleles[allele])
            for offset, base in changes:
                carried = [h if h is None else h == allele for h in haplotypes]
                sites[contig, position + offset].append((base, len(changes) == 1, carried))
    snps = {}
    for place, entries in sites.items():
        bases = {base for base, _, _ in entries}
        states = []
        for column in zip(*(carried for _, _, carried in entries), strict=True):
            said = [(base, alone, carried) for (base, alone, _), carried in zip(entries, column, strict=True)]
            has = {base for base, _, carried in said if carried}
            # Only alleles with no other change are repeats of each other.
            unclear = len(has) > 1 or any(
                {(base, True, True), (base, True, False)} <= {*said} for base in has
            )
            states.append("." if None in column else "?" if unclear else next(iter(has), "REF"))
        seen = set(states) - {"."}
        if None not in bases and "?" not in seen and len(seen) == 2 and len(bases | seen) == 2:
            snps[place] = "".join("." if state == "." else "01"[state == max(bases)] for state in states)
    return snps
