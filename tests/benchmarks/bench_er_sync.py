"""Time the default forecaster from a gzipped sync file to its report, at a tenth of the size and in full.

The file has 10 replicates at generations 0, 5, ..., 30, and the forecast reaches 75. It repeats one quick
simulated data set of about 20,000 linked SNPs, 50 times along each contig, so neighbours are in use.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from er_experiments import as_files
from er_timing import MAX_MEMORY, timed_forecast
from xopen import xopen

from popgen.er_simulate import simulate_experiment
from popgen.er_spec import Simulate
from popgen.runs import read_result

#: A prime number of SNPs, or the evenly spaced samples that the model learns from would be the same few.
TILE = Simulate(snps=19_997, blocks=100, targets=25, ld_noise=0.04, generations=list(range(0, 31, 5)))
MAX_SECONDS_A_MILLION, MAX_SCALING = 120, 11


def write_tiles(path, tile, snps):
    rows = [line.split(b"\t", 2)[1:] for line in tile.read_bytes().splitlines(keepends=True)[1:]]
    with xopen(path, "wb", compresslevel=1, threads=0) as file:
        for start in range(0, snps, len(rows)):
            contig, copy = divmod(start // len(rows), 50)
            offset = copy * TILE.length
            lines = (
                b"%d\t%d\t%s" % (contig + 1, offset + int(pos), rest) for pos, rest in rows[: snps - start]
            )
            file.write(b"".join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snps", nargs="?", type=float, default=1e6, help="default 1e6; a genome is 5e6")
    parser.add_argument("--forecast-to", type=int, default=75)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    costs = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files = as_files(folder, simulate_experiment(TILE, 1, 30)[0])
        spec = folder / "spec.yaml"
        spec.write_text("data: {sync: tiles.sync.gz, design: design.tsv, pool_individuals: 100}\n")
        # The first run compiles the kernels if no run has yet.
        for snps in (1000, int(options.snps) // 10, int(options.snps)):
            write_tiles(folder / "tiles.sync.gz", files["sync"], snps)
            out = folder / f"run{len(costs)}"
            costs.append(timed_forecast(spec, out, options.threads, {"forecast_to": options.forecast_to}))
            result = read_result(out)
            used = "with" if result["state_space"]["neighbours"]["used"] else "without"
            print(f"{result['data']['snps']:>9,} SNPs, {used} neighbours: {costs[-1]}", flush=True)
    _, tenth, whole = costs
    print(f"ten times the SNPs take {whole.seconds / tenth.seconds:.1f} times as long (limit {MAX_SCALING})")
    in_time = whole.seconds <= min(
        MAX_SCALING * tenth.seconds, MAX_SECONDS_A_MILLION * max(options.snps / 1e6, 1)
    )
    return 0 if in_time and whole.memory <= MAX_MEMORY else "a limit was missed"


if __name__ == "__main__":
    sys.exit(main())
