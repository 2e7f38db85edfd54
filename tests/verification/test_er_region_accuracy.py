"""Regions against known targets, beside CMH peaks clumped by distance. Run with -s for the figures."""

from collections import Counter, defaultdict
from itertools import product

import numpy as np
from er_linked import intervals_of, linked, scanned, tally
from scipy import stats

import popgen
from popgen.er_scores import cmh_statistic

LINES = (0, 4, 10)


def cmh_clumps(data, reach):
    """Peaks that pass Bonferroni's 5%, each taking all SNPs within `reach` bases."""
    cmh, clumps = cmh_statistic(data), []
    rows = np.argsort(-cmh)[: (cmh > stats.chi2.isf(0.05 / len(data), 1)).sum()]
    while len(rows):
        contig, pos = data.contig[rows[0]], data.pos[rows[0]]
        clumps.append((contig, pos - reach // 2, pos + reach // 2))
        rows = rows[(data.contig[rows] != contig) | (abs(data.pos[rows] - pos) > reach)]
    return clumps


def f1(counts):
    return 2 * counts["true"] / (counts["regions"] + counts["targets"])


def test_regions_are_true_hold_their_targets_and_find_most():
    ours, clumped, parallel = Counter(), {1_000_000: Counter(), 5_000_000: Counter()}, []
    groups = defaultdict(Counter)
    for seed, (lines, targets, _) in enumerate(product(LINES, (0, 3, 8, 20), range(3)), 1000):
        data, rows, s = linked(seed, targets, lines, snps=20_000)
        (test,) = scanned(data)
        counts = tally(data, intervals_of(data, test), rows, s)
        for group in (f"{lines} lines", f"{targets} targets"):
            groups[group].update(counts)
        ours += counts
        parallel += list(test.responses.p_parallel) if test.responses else []
        for reach, total in clumped.items():
            total += tally(data, cmh_clumps(data, reach), rows, s)
    print(
        dict(groups),
        ours,
        f1(ours),
        [(counts, f1(counts)) for counts in clumped.values()],
        np.mean(np.less(parallel, 0.05)),
    )
    assert ours["true"] >= 0.9 * ours["regions"] and ours["holding"] >= 0.9 * ours["true"]
    assert ours["found"] >= 0.8 * ours["strong"]
    assert f1(ours) > 1.5 * max(map(f1, clumped.values()))
    assert np.mean(np.less(parallel, 0.05)) <= 0.1


def test_differences_keep_their_false_discovery_rate():
    """Of eight targets, none or four act in one treatment alone."""
    total = Counter()
    for seed, (lines, differing, _) in enumerate(product(LINES, (0, 4), range(6)), 2000):
        acts = np.ones((10, 8))
        acts[5:, : 2 * differing : 2] = 0
        data, rows, s = linked(seed, 8, lines, replicates=10, acts=acts, treatment_of=("a",) * 5 + ("b",) * 5)
        test, differs = scanned(data)[2], acts[-1] == 0
        total += tally(data, intervals_of(data, test), rows[differs], s[differs])
        total["equal with a SNP"] += bool(not differing and (test.fdr <= 0.05).any())
    print(total)
    assert total["true"] >= 0.9 * total["regions"] and total["found"] >= 0.5 * total["strong"]
    assert total["equal with a SNP"] <= 2


def test_clones_get_no_false_regions():
    total = Counter()
    for seed, (lines, targets, _) in enumerate(product(LINES, (0, 1, 3, 20), range(2)), 3000):
        data, rows, s = linked(seed, targets, lines, clonal=True)
        (test,) = scanned(data)
        total += tally(data, intervals_of(data, test), rows, s)
        total["recognised"] += test.clonal
    print(total)
    assert total["regions"] - total["true"] <= 2


def test_the_published_qtl_of_yeast_in_rapamycin_comes_first(shared, tmp_path):
    folder = shared / "er_yeast_vazquez2017"
    data = {"sync": folder / "rapamycin.ATcoded.sync.gz", "design": folder / "rapamycin.design.tsv"}
    spec = {"data": data | {"pool_individuals": 100_000}, "train_until": 4, "ld": {"focal_snps": 0}}
    first = popgen.forecast(spec, out=tmp_path / "out")["selection"]["regions"][0]
    assert first["chrom"] == "8" and 454_000 <= first["peak"] <= 503_000
