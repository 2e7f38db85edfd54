"""What the long checks of the fits share: the estimator alone, and tables of its errors."""

import tempfile
import time

import numpy as np
import yaml
from genomes import training_of

from popgen.compute import using_threads
from popgen.fit_auto import auto
from popgen.fit_match import match
from popgen.fit_setup import set_up
from popgen.fit_spec import FitSpec
from popgen.runs import open_run
from popgen.spec import load_spec

TABLE_2 = {"N1": 9000, "N2": 5000, "N_anc": 15000, "T_split": 2000, "mig": 0.05, "reco": 1.25e-8}
SIZES = ("N1", "N2", "N_anc")


def estimate(document, cache):
    """`method: match` without the verdict and the report. Returns its result and the set-up."""
    spec = load_spec(FitSpec, document)
    with (
        tempfile.TemporaryDirectory() as folder,
        open_run(folder, spec, outputs=()) as run,
        using_threads(None),
    ):
        setup = set_up(spec, cache)
        started = time.process_time()
        matched = match(run, spec.match, training_of(spec), setup.problem)
    return {
        "parameters": {
            name: one.written() for name, one in setup.problem.reported(matched.estimates).items()
        },
        "correlation": np.corrcoef(matched.posterior.draws.T),
        "verdict": matched.verdict.written(),
        "converged": matched.converged,
        "match": matched.account,
        "notes": matched.notes,
        "cpu_seconds": time.process_time() - started,
    }, setup


def errors(estimates, truth):
    """Absolute for `mig`, relative for the others."""
    return {
        name: (estimates[name] - value) / (1 if name == "mig" else value) for name, value in truth.items()
    }


def point(result):
    return {name: entry["estimate"] for name, entry in result["parameters"].items()}


def covered(result, truth):
    return np.array(
        [
            result["parameters"][name]["low"] <= value <= result["parameters"][name]["high"]
            for name, value in truth.items()
        ]
    )


def show(title, result, truth):
    """One line for a fit: each error, starred where the interval misses the truth."""
    cells = [
        f"{name} {error:{'+.3f' if name == 'mig' else '+.1%'}}{'' if hit else '*'}"
        + {"estimated": "", "one_sided": " (cut)", "at_bound": " (bound)", "unidentified": " (open)"}[
            result["parameters"][name]["status"]
        ]
        for (name, error), hit in zip(
            errors(point(result), truth).items(), covered(result, truth), strict=True
        )
    ]
    cells.append(f"mut_spread {point(result).get('mut_spread', 0):.2f}")
    cost = f"; {result['cpu_seconds']:.0f} CPU s" if "cpu_seconds" in result else ""
    flags = "; NOT CONVERGED" * (not result["converged"]) + "; misfit" * bool(result["match"]["misfit"])
    print(f"{title}: {', '.join(cells)}{cost}{flags}", flush=True)


def study_of(graph, haplotypes, bases, seed, folder, contig_bases=2.5e6):
    """The problem of msprime's genomes of a demes graph whose sampled demes are A and perhaps B."""
    samples = [deme["name"] for deme in graph["demes"]][-len(haplotypes) :]
    (folder / "truth.yaml").write_text(yaml.safe_dump({"graph": graph, "samples": samples}))
    study = {
        "model": folder / "truth.yaml",
        "haplotypes": haplotypes,
        "bases": bases,
        "contig_bases": contig_bases,
    }
    return set_up(load_spec(FitSpec, {"simulate": {}, "study": study, "seed": seed}), folder).problem


def estimate_without_a_model(graph, haplotypes, bases, seed, folder, contig_bases=2.5e6):
    problem = study_of(graph, haplotypes, bases, seed, folder, contig_bases)
    return auto(problem, np.random.default_rng(seed), 1)


def log_sizes(curve, times):
    """The estimate and the band's two ends."""
    return [np.interp(np.log(times), np.log(curve.generations), np.log(sizes)) for sizes in curve[1:]]
