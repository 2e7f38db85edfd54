"""Random histories, as demes graphs, that owe nothing to the epochs that `auto` fits."""

import numpy as np

from popgen.fit_scenarios import SCENARIOS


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
