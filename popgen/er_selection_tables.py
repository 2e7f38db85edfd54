"""selection.tsv and the files of regions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .compute import thread_map
from .er_data import (
    BASES,
    Experiment,
    blocks,
)
from .er_results import snp_rows
from .er_scan import two_sided_log_p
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
        cmh = np.concatenate(thread_map(cmh_statistic, (part[rows] for rows in blocks(len(part)))))
        log_p = two_sided_log_p(np.sqrt(cmh))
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


def _describe_region(data: Experiment, test: SelectionTest, index: int) -> dict[str, Any]:
    """One of a test's regions, as result.json lists it."""
    region = test.regions[index]
    start, end = region.bases(data)
    described = {
        "chrom": data.contigs[data.contig[region.peak]],
        "start": start,
        "end": end,
        "peak": int(data.pos[region.peak]),
        "test": test.name,
        "s": round(float(test.s[region.peak]), 6),
        "fdr": float(f"{region.fdr:.3g}"),
        "allele": str(BASES[data.alleles[region.peak, 0]]),
        "s_is_bound": bool(test.s_is_bound[region.peak]),
    }
    if found := test.responses:
        described |= {
            "responded": np.array(found.replicates)[found.responded[index]].tolist(),
            "p_parallel": float(f"{found.p_parallel[index]:.3g}"),
            "s_of_responders": round(float(found.s_of_responders[index]), 6),
        }
    return described


def _write_regions(run: Run, data: Experiment, tests: Sequence[SelectionTest]) -> list[dict[str, Any]]:
    """The REGION_FILES. Returns the regions as result.json lists them."""
    regions, by_replicate, bed = [], [], []
    for test in tests:
        for index, selected in enumerate(test.regions):
            regions.append(region := _describe_region(data, test, index))
            name = "_".join([*test.name.split(), str(index + 1)])
            bed.append((data.contig[selected.peak], region["start"] - 1, region["end"], name))
            if found := test.responses:
                place = [region[key] for key in ("chrom", "peak", "test")]
                for replicate, s in zip(found.replicates, found.reported[:, index].T.round(6), strict=True):
                    responded = "yes" if replicate in region["responded"] else "no"
                    by_replicate.append([*place, replicate, *s.tolist(), responded, region["p_parallel"]])
    header = ["chrom", "start", "end", "peak", "test", "s", "fdr"]
    write_table(run.staged("regions.tsv"), header, ([region[key] for key in header] for region in regions))
    write_table(
        run.staged("regions.bed"),
        ["#chrom", "start", "end", "name"],
        ((data.contigs[c], *rest) for c, *rest in sorted(bed)),
    )
    header = ["chrom", "peak", "test", "replicate", "s", "s_low", "s_high", "responded", "p_parallel"]
    write_table(run.staged("region_replicates.tsv"), header, by_replicate)
    return regions
