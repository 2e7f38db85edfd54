"""Published and random histories, as demes graphs, that owe nothing to the epochs that `auto` fits."""

import demes
import numpy as np
import stdpopsim

from popgen.fit_history import sizes_at
from popgen.fit_scenarios import SCENARIOS

#: Generations at which a curve is scored.
TIMES = np.geomspace(100, 1e5, 200)
#: Of stdpopsim, with the bases of the genome and of a contig. Both are shorter where SNPs are dense.
PUBLISHED = {
    "HomSap Zigzag_1S14": (1e8, 2.5e6),
    "HomSap Africa_1T12": (1e8, 2.5e6),
    "HomSap Africa_1B08": (1e8, 2.5e6),
    "PhoSin Vaquita2Epoch_1R22": (1e8, 2.5e6),
    "BosTau HolsteinFriesian_1M13": (5e7, 2.5e6),
    "BosTau Jersey_1B16": (3e7, 1e6),
    "PapAnu SinglePopSMCpp_1W22": (3e7, 1e6),
    "MusMus MusculusKorea_1F22": (3e7, 1e6),
}


def published_curve(name):
    species, model = name.split()
    graph = stdpopsim.get_species(species).get_demographic_model(model).model.to_demes()
    return {"demes": graph.asdict_simplified()["demes"]}


def curve_score(graph, size, low, high):
    """Of log sizes at TIMES: the root mean square error, that from 1,000 generations, and the share held."""
    resolved = demes.Graph.fromdict(graph | {"time_units": "generations"})
    truth = np.log(sizes_at(resolved, resolved.demes[0].name, TIMES))
    errors = (size - truth) ** 2
    return np.array(
        [errors.mean() ** 0.5, errors[TIMES > 1000].mean() ** 0.5, ((low <= truth) & (truth <= high)).mean()]
    )


def _epochs(rng, size, ends):
    """Steps or exponential changes, by a factor of typically two."""
    epochs = [{"start_size": size, "end_time": ends[0]}]
    for end in ends[1:]:
        new = float(np.clip(size * np.exp(rng.normal(0, 0.8)), 1500, 6e4))
        epochs.append({"start_size": size if rng.random() < 0.4 else new, "end_size": new, "end_time": end})
        size = new
    return epochs


def random_curve(seed):
    rng = np.random.default_rng([seed, 1])
    ends = sorted((10 ** rng.uniform(2, 4.8, rng.integers(2, 6))).tolist(), reverse=True)
    return {"demes": [{"name": "A", "epochs": _epochs(rng, 10 ** rng.uniform(3.8, 4.4), [*ends, 0])}]}


def random_split(seed):
    """The scenario, which cycles with the seed; its graph; and the time of the split."""
    rng, name = np.random.default_rng([seed, 2]), SCENARIOS[seed % len(SCENARIOS)]
    size, split = 10 ** rng.uniform(3.8, 4.2), 10 ** rng.uniform(3.4, 4.3)
    old = _epochs(rng, size, [split * rng.uniform(1.3, 4), 1e-3 if name == "one-population" else split])
    demes = [{"name": "ancestor", "epochs": old}]
    for deme in "AB":
        first = float(np.clip(old[-1]["end_size"] * np.exp(rng.normal(0, 0.5)), 1500, 6e4))
        ends = sorted((split * rng.uniform(0.05, 0.9, rng.integers(1, 3))).tolist(), reverse=True)
        epochs = _epochs(rng, first, [0] if name == "one-population" else [*ends, 0])
        demes.append({"name": deme, "ancestors": ["ancestor"], "epochs": epochs})
    when = {
        "migration": {},
        "secondary-contact": {"start_time": split * rng.uniform(0.05, 0.3)},
        "ancient-migration": {"end_time": split * rng.uniform(0.2, 0.5)},
    }
    migrations = [
        {"source": source, "dest": dest, "rate": 10 ** rng.uniform(-0.3, 0.6) / (2 * size), **when[name]}
        for source, dest in (("AB", "BA") if name in when else ())
    ]
    return name, {"demes": demes, "migrations": migrations}, split
