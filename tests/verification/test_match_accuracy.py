"""How close `method: match` comes, and how often its intervals hold. All data is msprime's."""

import time

import numpy as np
import pytest
from fit_studies import SIZES, TABLE_2, covered, errors, estimate, point, show

from popgen.fit_spec import CATALOGUE
from popgen.sim_models import Space, read_model

SHARED_WITH_MOMENTS = (*SIZES, "T_split")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("prepared")


def test_table_2_beside_moments(cache):
    from popgen.paper_peers import fit_moments

    ours, theirs, hits = [], [], []
    for seed in range(1, 11):
        result, setup = estimate({"model": "im", "simulate": TABLE_2, "seed": seed}, cache)
        show(f"seed {seed}", result, TABLE_2)
        ours.append(errors(point(result), TABLE_2))
        hits.append(covered(result, TABLE_2))
        free = {name: setup.space.free[name] for name in (*SHARED_WITH_MOMENTS, "mig")}
        space = Space(free, {k: v for k, v in setup.generator.model.defaults().items() if k not in free})
        started = time.process_time()
        peer = fit_moments(setup.generator.layout.genome, setup.generator.model, space, seed)
        theirs.append(errors(peer, {name: TABLE_2[name] for name in free}))
        print(
            "  moments:",
            {k: round(v, 4) for k, v in theirs[-1].items()},
            f"{time.process_time() - started:.0f} CPU s",
        )

    def table(rows, names):
        return np.abs([[row[name] for name in names] for row in rows])

    for name, rows in (("match", ours), ("moments", theirs)):
        print(name, dict(zip(rows[0], table(rows, rows[0]).mean(axis=0).round(4).tolist(), strict=True)))
    gap = (table(ours, SHARED_WITH_MOMENTS) - table(theirs, SHARED_WITH_MOMENTS)).mean(axis=1)
    print(f"match less moments: {gap.mean():+.2%} ± {gap.std(ddof=1) / 10**0.5:.2%}")
    print(f"covered {np.sum(hits)} of {np.size(hits)}")
    assert table(ours, (*SHARED_WITH_MOMENTS, "reco")).mean() <= 0.015
    assert gap.mean() < 2.26 * gap.std(ddof=1) / 10**0.5
    pulse_gap = (table(ours, ["mig"]) - table(theirs, ["mig"]))[:, 0]
    print(f"mig, match less moments: {pulse_gap.mean():+.4f} ± {pulse_gap.std(ddof=1) / 10**0.5:.4f}")
    assert pulse_gap.mean() < 2.26 * pulse_gap.std(ddof=1) / 10**0.5


def test_intervals_cover_over_the_ranges(cache):
    hits, sharp, converged = [], [], []
    for seed, name in enumerate(["im"] * 18 + ["exp"] * 12 + ["ooa2", "post"] * 5, 1001):
        model, rng = read_model(CATALOGUE / f"{name}.yaml"), np.random.default_rng(seed)
        truth = {key: float(p.from_unit(rng.random())) for key, p in model.parameters.items() if not p.fixed}
        # msprime's time grows with the square of a contig's genetic length, so that is held to 0.5 cM.
        contig = min(2.5e6, 0.005 / truth["reco"])
        size = {"bases": 25e6, "contig_bases": contig, "haplotypes": [40] * len(model.samples)}
        result, _ = estimate({"model": name, "simulate": truth, "study": size, "seed": seed}, cache)
        show(f"{name} {seed}", result, truth)
        hits += list(covered(result, truth))
        sharp += [result["parameters"][key]["status"] == "estimated" for key in truth]
        converged.append(result["converged"])
    hits, sharp = np.array(hits), np.array(sharp)
    print(f"covered {hits.sum()} of {len(hits)}; identified {hits[sharp].sum()} of {sharp.sum()}")
    print(f"converged {sum(converged)} of {len(converged)}")
    assert 0.90 <= hits.mean() <= 0.99
    assert 0.90 <= hits[sharp].mean() <= 0.99


def test_other_models_recover_their_truths(cache):
    truths = {
        "exp": {"N1": 18000, "N2": 3500, "growth": 0.008, "T1": 2600, "T2": 500},
        "ooa2": {"N_anc": 17000, "mig": -0.06, "N1": 3000, "N2": 16000, "N3": 22000, "T1": 3200, "T2": 900},
        "post": {"N_anc": 18000, "mig": 0.08, "N1": 4000, "N2": 7000, "N3": 11000, "T1": 3800, "T2": 1100},
        "ooa3": {"N_A": 9000, "N_B": 2600, "N_AF": 15000, "N_EU0": 1400, "N_AS0": 700, "r_EU": 0.003}
        | {"r_AS": 0.0045, "T_AF": 10500, "T_B": 4500, "T_EU_AS": 950},
    }
    hits = []
    for name, truth in truths.items():
        truth |= {"reco": 1e-8}
        result, _ = estimate({"model": name, "simulate": truth, "study": {"bases": 80e6}, "seed": 201}, cache)
        show(name, result, truth)
        assert result["converged"]
        hits += list(covered(result, truth))
    # 95% intervals miss more than 4 of 33 one time in 40.
    assert len(hits) - sum(hits) <= 4


def test_a_varying_mutation_rate_is_not_read_as_demography(cache):
    truth = {"N1": 14000, "N2": 3500, "N_anc": 11000, "T_split": 3000, "mig": -0.04, "reco": 1e-8}
    result, _ = estimate({"model": "im", "simulate": truth | {"mut_spread": 0.35}, "seed": 301}, cache)
    show("sd 0.35", result, truth | {"mut_spread": 0.35})
    assert all(abs(errors(point(result), truth)[name]) < 0.03 for name in SIZES)
    assert point(result)["mut_spread"] == pytest.approx(0.35, abs=0.03)


def test_lost_singletons_are_inferred(cache):
    truth = {"Ne": 12000, "reco": 1e-8, "singleton_loss": 0.25}
    spec = {"model": "const", "simulate": truth, "infer": list(truth), "study": {"bases": 40e6}, "seed": 302}
    result, _ = estimate(spec, cache)
    show("singletons", result, truth)
    assert point(result)["singleton_loss"] == pytest.approx(0.25, abs=0.03)
    assert point(result)["Ne"] == pytest.approx(12000, rel=0.03)


def test_a_species_far_from_human(cache):
    """Diversity near 1%, a million individuals, 20 of them sampled."""
    truth = {"N1": 1.2e6, "N2": 4e5, "N_anc": 8e5, "T_split": 2e5, "mig": 0.05, "reco": 5e-9}
    ranges = {name: [5e4, 5e6] for name in SIZES} | {"T_split": [2e4, 2e6], "reco": [3e-10, 3e-8]}
    size = {"bases": 10e6, "contig_bases": 4e4, "haplotypes": [20, 20]}
    spec = {
        "model": "im",
        "simulate": truth,
        "ranges": ranges,
        "fixed": {"mut": 3e-9},
        "study": size,
        "seed": 303,
    }
    result, _ = estimate(spec, cache)
    show("fly-like", result, truth)
    assert result["converged"]
    assert all(abs(errors(point(result), truth)[name]) < 0.03 for name in SIZES)
    assert covered(result, truth).sum() >= 5


def test_what_each_family_of_features_adds(cache):
    """Widths of the intervals on one data set, relative to the estimate (absolute for `mig`)."""
    widths = {}
    for families in ("spectrum", "spectrum linkage", "spectrum linkage learned", "learned"):
        spec = {"model": "im", "simulate": TABLE_2, "study": {"bases": 50e6}, "seed": 304}
        result, _ = estimate(spec | {"match": {"features": families.split()}}, cache)
        show(families, result, TABLE_2)
        entries = result["parameters"]
        widths[families] = {
            k: (entries[k]["high"] - entries[k]["low"]) / (1 if k == "mig" else v) for k, v in TABLE_2.items()
        }
        print("  widths:", {name: round(width, 3) for name, width in widths[families].items()})
    assert widths["spectrum linkage"]["reco"] < widths["spectrum"]["reco"] / 3
    assert widths["spectrum linkage"]["T_split"] < widths["learned"]["T_split"]
