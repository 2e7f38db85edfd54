"""selection.tsv and the files of regions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from .er_data import (
    BASES,
    Experiment,
    blocks,
)
from .er_results import snp_rows
from .er_scores import area_under_roc, cmh_statistic
from .er_selection import SelectionTest
from .er_simulate import Truth
from .runs import Run
from .tables import write_table

REGION_FILES = ("regions.tsv", "regions.bed", "region_replicates.tsv")


def _test_columns(test: SelectionTest) -> dict[str, np.ndarray]:
    columns = {"s": test.s.round(6)}
    if scan := test.scan:
        columns |= {
            "s_low": scan.interval[0].round(6),
            "s_high": scan.interval[1].round(6),
            "s_shrunk": scan.shrunk.round(6),
            "probability": scan.probability.round(4),
        }
    return columns | {"minus_log10_p": test.minus_log10_p.round(3), "fdr": np.ceil(test.fdr * 1e8) / 1e8}


def selection(
    run: Run,
    parts: Mapping[str, Experiment],
    truth: Truth | None,
    s: Mapping[str, np.ndarray],
    tests: Sequence[SelectionTest],
    fdr: float,
) -> dict[str, Any] | None:
    """Write selection.tsv and, if the method has tests, the files of regions; and sum the tests up."""
    data = next(iter(parts.values()))
    by_test = {test.name: _test_columns(test) for test in tests}
    for name, part in parts.items():
        cmh = np.concatenate([cmh_statistic(part[rows]) for rows in blocks(len(part))])
        log_p = np.log(2) + special.log_ndtr(-np.sqrt(cmh))
        by_test.setdefault(name, {}).update(
            s_pool_seq=s[name].round(6), cmh_minus_log10_p=np.abs(log_p / np.log(10)).round(3)
        )
    columns = {"allele": BASES[data.alleles[:, 0]], "other_allele": BASES[data.alleles[:, 1]]}
    for name, own in by_test.items():
        columns |= {f"{key}:{name}" if len(parts) > 1 else key: values for key, values in own.items()}
    write_table(
        run.staged("selection.tsv"), ["chrom", "pos", *columns], snp_rows(data, list(columns.values()))
    )
    if not tests:
        return None
    found: dict[str, Any] = {
        "fdr": fdr,
        "discoveries": int(np.any([test.fdr <= fdr for test in tests if test.scan], 0).sum()),
        "tests": {
            t.name: {"discoveries": int((t.fdr <= fdr).sum()), "regions": len(t.regions)} for t in tests
        },
        "regions": _write_regions(run, data, tests),
    }
    if truth and 0 < len(truth.targets) < len(data):
        found["targets_found"] = int((tests[0].fdr[truth.targets] <= fdr).sum())
        found["auc"], found["auc_of_cmh"] = (
            area_under_roc(v, truth.targets) for v in (tests[0].minus_log10_p, cmh)
        )
    return found


def _write_regions(run: Run, data: Experiment, tests: Sequence[SelectionTest]) -> list[dict[str, Any]]:
    """The REGION_FILES. Returns the regions as result.json lists them."""
    header = ["chrom", "start", "end", "peak", "test", "s", "fdr"]
    regions: list[dict[str, Any]] = []
    by_replicate, bed = [], []
    for test in tests:
        for index, region in enumerate(test.regions):
            chrom, peak = data.contigs[data.contig[region.peak]], int(data.pos[region.peak])
            start, end = region.bases(data)
            cells = (
                chrom,
                start,
                end,
                peak,
                test.name,
                round(float(test.s[region.peak]), 6),
                float(f"{region.fdr:.3g}"),
            )
            regions.append(
                dict(zip(header, cells, strict=True), allele=str(BASES[data.alleles[region.peak, 0]]))
            )
            bed.append(
                (data.contig[region.peak], start - 1, end, "_".join([*test.name.split(), str(index + 1)]))
            )
            if found := test.responses:
                p, responded = float(f"{found.p_parallel[index]:.3g}"), found.responded[index]
                regions[-1] |= {"responded": np.array(found.replicates)[responded].tolist(), "p_parallel": p}
                regions[-1]["s_of_responders"] = round(float(found.s_of_responders[index]), 6)
                for name, s, error, did in zip(
                    found.replicates, found.s[index], found.error[index], responded, strict=True
                ):
                    interval = (s + 1.96 * error * np.array([0, -1, 1])).round(6).tolist()
                    by_replicate.append([chrom, peak, test.name, name, *interval, "yes" if did else "no", p])
    write_table(run.staged("regions.tsv"), header, ([region[key] for key in header] for region in regions))
    write_table(
        run.staged("regions.bed"),
        ["#chrom", "start", "end", "name"],
        ((data.contigs[c], *rest) for c, *rest in sorted(bed)),
    )
    header = ["chrom", "peak", "test", "replicate", "s", "s_low", "s_high", "responded", "p_parallel"]
    write_table(run.staged("region_replicates.tsv"), header, by_replicate)
    return regions
