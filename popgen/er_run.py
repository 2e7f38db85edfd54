"""`popgen forecast`: from a spec to a run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .compute import thread_count, using_threads
from .er_baselines import NoChange, WrightFisher, estimate_ne, estimate_s, given_ne, mean_ne
from .er_censoring import WithImputationError
from .er_counts import Accounting, Reads
from .er_data import Experiment, Forecaster, Samples
from .er_quality import describe_pools
from .er_results import describe_estimates, export, linkage, score
from .er_selection import notes_on_tests, selection_tests
from .er_selection_tables import REGION_FILES, selection
from .er_simulate import Truth, load_simulated, samples_of
from .er_spec import ForecastSpec
from .er_state_space import StateSpaceForecaster
from .er_store import write_forecast
from .er_summary import describe_data, describe_file, notes_on_data, notes_on_method, summary
from .er_treatments import ALL, ByTreatment, by_treatment
from .er_vae import VaeForecaster, require_even_spacing
from .errors import PopgenError
from .runs import Run, dispensable, open_run
from .spec import SpecSource, load_spec

FORMAT = "popgen-forecast-result/1"
MAX_FORECAST_GENERATIONS = 200
OUTPUTS = ("forecast.h5", "report.html", "selection.tsv", "ld.tsv", *REGION_FILES)
EXPORTS = ("reads.sync.gz", "design.tsv", "targets.tsv")


class ForecastPlan:
    """The generations of a run, settled from the spec and the design before any long work."""

    def __init__(self, spec: ForecastSpec) -> None:
        self.spec = spec
        self.reads = Reads(spec.data) if spec.data else None
        samples = self.reads.samples if self.reads else samples_of(spec.simulate)  # type: ignore[arg-type]
        self.replicates = samples.replicates
        last = np.inf if spec.train_until is None else spec.train_until
        self.training = samples.times[samples.times <= last]
        if len(self.training) < 2:
            raise PopgenError(
                f"train_until: too few time points: {spec.train_until} leaves {len(self.training)} for "
                f"training, and two are needed. The generations are {', '.join(map(str, samples.times))}."
            )
        self.train_until = int(self.training[-1])
        self.generations = self._generations(samples)
        if spec.method.startswith("vae"):
            require_even_spacing(self.training, self.generations)

    def _generations(self, samples: Samples) -> np.ndarray:
        """Those held out, then steps of the training's mean spacing, and those that the spec names."""
        spec, last = self.spec, self.train_until
        step = max(round(np.diff(self.training).mean()), 1)
        for key, values in (("forecast_to", [spec.forecast_to]), ("forecast_at", spec.forecast_at)):
            if early := [value for value in values if value is not None and value <= last]:
                raise PopgenError(f"{key}: {early[0]} is not after the last training generation, {last}")
        end = spec.forecast_to or max([samples.times[-1], *spec.forecast_at])
        end += step if end == last else 0
        held_out = samples.times[(samples.times > last) & (samples.times <= end)]
        evenly = np.ptp(np.diff(self.training)) == 0
        steps = np.arange((last if evenly else max([last, *held_out])) + step, end, step)
        generations = np.unique(np.r_[held_out, steps, end, spec.forecast_at]).astype(int)
        if len(generations) > MAX_FORECAST_GENERATIONS:
            raise PopgenError(
                f"forecast_to: steps of {step} make {len(generations):,} generations to forecast, and the "
                f"limit is {MAX_FORECAST_GENERATIONS}. Lower it, and list distant ones in `forecast_at`."
            )
        return generations

    def load(self, cache: Path) -> tuple[Experiment, Truth | None, Accounting | None]:
        """All the samples, with a simulation's truth or the account of a file."""
        spec, truth, account = self.spec, None, None
        if self.reads:
            data, account = self.reads.load(self.train_until, cache)
        else:
            assert spec.simulate
            data, truth = load_simulated(spec.simulate, spec.seed, self.train_until, cache)
        if isinstance(spec.ne, dict) and (unknown := sorted(spec.ne.keys() - set(data.contigs))):
            raise PopgenError(
                f"ne: no SNP lies on {unknown[0]}; the contigs are {', '.join(data.contigs):.200}"
            )
        training = data.split(self.train_until)[0]
        read = np.unique(training.samples.generation[training.depth.any(0)])
        if len(read) < 2:
            raise PopgenError(f"too few time points: only generation {read[0]} has reads, and two are needed")
        by_treatment(training)
        return data, truth, account

    def describe(self, data: Experiment, account: Accounting | None) -> tuple[dict[str, Any], list[str]]:
        """The `data` and the `notes` of a result."""
        design = self.reads.design if self.reads else None
        described = describe_data(data, self.train_until, self.generations)
        if design and account:
            described |= describe_file(design, account)
        notes = notes_on_method(self.spec, len(self.replicates), len(self.training))
        return described, notes_on_data(data, design, account) + notes


def forecast(
    spec: SpecSource,
    *,
    out: str | Path,
    seed: int | None = None,
    threads: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    cache: str | Path | None = None,
) -> dict[str, Any]:
    """Forecast allele frequencies into the folder `out`, and return its result.json.

    `spec` is a YAML file or a mapping with its keys; `overrides` changes dotted keys. An interrupted run
    resumes, and a finished one is returned as it is unless `force` is set.
    """
    settings = load_spec(ForecastSpec, spec, overrides, seed)
    plan = ForecastPlan(settings)
    outputs = OUTPUTS + (EXPORTS if settings.simulate and settings.simulate.export else ())
    with (
        using_threads(threads),
        open_run(out, settings, outputs=outputs, force=force, cache=cache, module=__name__) as run,
    ):
        return run.finished or run.finish(_work(plan, run))


def _work(plan: ForecastPlan, run: Run) -> dict[str, Any]:
    spec = plan.spec
    data, truth, account = plan.load(run.cache)
    training, held_out = data.split(plan.train_until)
    ne = estimate_ne(training, spec.census or (spec.simulate.individuals if spec.simulate else None))
    parts = by_treatment(training)
    s = {name: estimate_s(part, spec.s_estimator) for name, part in parts.items()}

    # Nothing but the training samples reaches a method.
    method: Forecaster
    methods: Mapping[str, Forecaster] = {}
    models: dict[str, StateSpaceForecaster] = {}
    if spec.method == "state-space":
        methods = models = {
            n: StateSpaceForecaster(part, spec, plan.generations) for n, part in parts.items()
        }
    elif spec.method == "wright-fisher":
        by_contig = np.nan_to_num(given_ne(training, spec), nan=mean_ne(ne))
        methods = {n: WrightFisher(part, by_contig, s[n], plan.generations) for n, part in parts.items()}
    if methods:
        method = ByTreatment(training, parts, methods) if training.treatments else methods[ALL]
    elif spec.method == "no-change":
        method = NoChange(training, plan.generations)
    else:
        method = VaeForecaster(training, spec, plan.generations, run)
    imputation = account.imputation if account and method.denoises else None
    written = WithImputationError(method, imputation) if imputation else method
    path = write_forecast(run, training, written, plan.generations)

    tests = selection_tests(models, spec.state_space.fdr)
    described, notes = plan.describe(data, account)
    notes += notes_on_tests(tests)
    result: dict[str, Any] = {"format": FORMAT, "method": spec.method, "label": spec.label, "data": described}
    result |= describe_estimates(training, truth, ne, np.concatenate(list(s.values()))) | method.describe()
    result["selection"] = selection(run, parts, truth, s, tests, spec.state_space.fdr)
    result["pools"] = describe_pools(data, account.labels if account else [], _extra_noise(models))
    result |= {"scores": None, "ld": None}
    pairs = None
    with dispensable("The scores", notes):
        result["scores"] = score(path, training, held_out, truth, plan.generations)
    with dispensable("The estimates of LD", notes):
        result["ld"], pairs = linkage(run, spec, training, truth, method)
    if truth and spec.simulate and spec.simulate.export:
        export(run, data, truth)
    result |= {"summary": summary(result, spec), "notes": notes}
    with dispensable("The report", notes), run.output("report.html") as scratch:
        from .er_report import write_report

        write_report(scratch, result, run.provenance(), data, truth, path, s, tests, pairs)
    return result


def _extra_noise(models: Mapping[str, StateSpaceForecaster]) -> dict[str, float]:
    """Each training pool's fitted noise, by its name."""
    fitted = ((model.data.samples, model.drift) for model in models.values())
    return {
        name: noise
        for samples, drift in fitted
        for name, noise in zip(samples.names, drift.noise_of(samples).tolist(), strict=True)
    }


def check_forecast(
    spec: SpecSource, *, threads: int | None = None, overrides: Mapping[str, Any] | None = None, cache: Path
) -> dict[str, Any]:
    """Validate a spec and read its data. A simulation is described, not run."""
    settings = load_spec(ForecastSpec, spec, overrides)
    plan = ForecastPlan(settings)
    with using_threads(threads):
        if made := settings.simulate:
            snps, notes = made.snps, notes_on_method(settings, made.replicates, len(plan.training))
            described = {
                "simulated": True,
                "snps": snps,
                "replicates": list(plan.replicates),
                "training_generations": plan.training.tolist(),
                "forecast_generations": plan.generations.tolist(),
            }
        else:
            data, _, account = plan.load(cache)
            snps, (described, notes) = len(data), plan.describe(data, account)
        return {"data": described, "notes": notes, "expected_seconds": _expected_seconds(plan, snps)}


def _expected_seconds(plan: ForecastPlan, snps: int) -> float:
    """From costs measured on one core of a 2024 server, once Numba has compiled."""
    spec, series = plan.spec, snps * len(plan.replicates)
    work = series * 1e-7 * (3 * len(plan.generations) + len(plan.training)) + snps * 1e-5
    if spec.simulate:
        work += series * len(spec.simulate.generations) * 4e-7
        work += snps * (5e-4 if spec.simulate.founders == "msprime" else 2e-5)
    else:
        work += series * len(plan.training) * 1e-7
    if spec.method == "state-space":
        work += 2 + snps * 3e-5 + series * 1.5e-7 * len(plan.training) ** 2
    elif spec.method.startswith("vae"):
        steps = (plan.generations[-1] - plan.train_until) / (plan.training[1] - plan.training[0])
        examples = min(spec.vae.steps * spec.vae.batch, spec.vae.passes * series)
        cost = 2 if spec.method == "vae" else 1
        work += 10 + cost * (5e-6 * examples + 1.1e-6 * series * spec.vae.rollouts * steps)
    return float(3 + work / thread_count() ** 0.7)
