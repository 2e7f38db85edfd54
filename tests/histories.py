"""Random demes graphs, and what theory says of them by a route that shares no code with the engines."""

import demes
import numpy as np

TIMES, SIZES = (1200, 600, 300, 100), (50, 200, 1000)


def random_graph(rng):
    """Up to four demes whose events fall on few times, and whose sizes take few values."""

    def pick(values):
        return values[rng.integers(len(values))]

    def epochs(start, end):
        ends = [time for time in TIMES if end < time < start and rng.random() < 0.4] + [end]
        made = [{"end_time": time, "start_size": pick(SIZES), "end_size": pick(SIZES)} for time in ends]
        if start == np.inf:
            made[0]["end_size"] = made[0]["start_size"]
        return made

    builder, lives = demes.Builder(), {"A": (np.inf, 0)}
    builder.add_deme("A", epochs=epochs(np.inf, 0))
    for name in "BCD"[: rng.integers(4)]:
        start = pick(TIMES)
        end = pick([0, 0, 0, *(time for time in TIMES if time < start)])
        alive = [other for other, (old, young) in lives.items() if old > start >= young]
        parents = rng.permutation(alive)[: rng.integers(1, 3)].tolist()
        shares = [1.0] if len(parents) == 1 else [0.3, 0.7]
        builder.add_deme(
            name, ancestors=parents, proportions=shares, start_time=start, epochs=epochs(start, end)
        )
        lives[name] = start, end
    for dest, (old, young) in lives.items():
        for source in sorted(lives.keys() - {dest}):
            start, end = min(old, lives[source][0]), max(young, lives[source][1])
            if start > end and rng.random() < 0.25:
                builder.add_migration(source=source, dest=dest, rate=1e-3)
            times = [time for time in TIMES if end <= time <= start and young < time < lives[source][0]]
            if times and rng.random() < 0.5:
                builder.add_pulse(sources=[source], dest=dest, time=max(times), proportions=[0.4])
    return builder.resolve()


def pair_time(graph, first, second):
    """The mean time to the ancestor of lineages from the ends of two demes, stepping back by generations."""
    names = [deme.name for deme in graph.demes]
    matrices, ends = graph.migration_matrices()

    def moved(dest, sources, shares):
        step = np.eye(len(names))
        step[names.index(dest), names.index(dest)] -= sum(shares)
        step[names.index(dest), [names.index(source) for source in sources]] += shares
        return step

    apart, total = np.zeros((len(names),) * 2), 0.0
    apart[names.index(first), names.index(second)] = 1
    born = graph[first].end_time, graph[second].end_time

    def follow(step, time):
        one, other = (step if time > start else np.eye(len(names)) for start in born)
        return one.T @ apart @ other

    for time in range(1, max(TIMES) + 1):
        total += apart.sum()
        rates = np.array(next(m for m, end in zip(matrices, ends, strict=True) if end < time))
        apart = follow(np.eye(len(names)) + rates - np.diag(rates.sum(axis=1)), time)
        for i, deme in enumerate(graph.demes):
            if time > max(born) and deme.end_time < time <= deme.start_time:
                apart[i, i] *= np.exp(-0.5 / deme.size_at(time - 0.5))
        for pulse in reversed(graph.pulses):
            if pulse.time == time:
                apart = follow(moved(pulse.dest, pulse.sources, pulse.proportions), time)
        for deme in graph.demes:
            if deme.start_time == time:
                apart = follow(moved(deme.name, deme.ancestors, deme.proportions), time)
    return total + apart.sum() * 2 * graph.demes[0].epochs[0].start_size
