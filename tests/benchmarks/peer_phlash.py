"""Run by phlash's own Python: `peer_phlash.py DATA.npz OUT.npy` writes the median log size and its 95%
band."""

import sys

import numpy as np

#: Its defaults, 500 and 1,000, would take over an hour of CPU time for each curve.
SHORTENED = {"num_particles": 32, "niter": 400}

if __name__ == "__main__":
    import phlash
    from phlash.data import RawContig

    data = np.load(sys.argv[1])
    # For each individual and window: the bases that were called, and the heterozygous ones.
    windows = np.stack([np.full_like(data["heterozygous"], 100), data["heterozygous"]], axis=-1)
    contigs = [RawContig(*one, window_size=100) for one in zip(windows, data["spectra"], strict=True)]
    models = phlash.fit(contigs, mutation_rate=float(data["mut"]), num_workers=1, progress=False, **SHORTENED)
    sizes = np.log([model.eta(data["times"], Ne=True) for model in models])
    np.save(sys.argv[2], np.quantile(sizes, [0.5, 0.025, 0.975], axis=0))
