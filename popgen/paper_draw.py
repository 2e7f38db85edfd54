"""Draws a planned figure or table from its run folders, stamps it, and gathers drawings on one page."""

import io
import itertools
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from . import paper_siekiera, paper_verify, paper_wang
from .errors import PopgenError
from .gan_spec import Anneal
from .paper_plan import DRAWING_FORMAT
from .paper_runs import DRAWN_FORMAT, Drawn, PrintedTable, Runs
from .report import Page, literal, number, png
from .storage import atomic, read_json, write_file, write_json

#: GRCh37's chromosomes 1 to 22.
AUTOSOME_BASES = 2.88e9
#: Wang et al. select among this many runs; the experiments of Siekiera et al. have this many SNPs.
_PUBLISHED_RUNS, _PUBLISHED_SNPS = 10, 910_880
#: Wide figures lose resolution, so that the committed files stay small.
_MAX_DPI, _MAX_PIXELS = 110, 1900
#: Characters of one-point text in an inch, by which captions are wrapped.
_CHARACTERS_PER_INCH = 118

DRAWINGS: dict[str, Callable[[Sequence[Runs]], Drawn]] = {
    "accuracies": paper_wang.accuracies,
    "annealing": paper_wang.annealing,
    "errors": paper_wang.errors,
    "intervals": paper_wang.intervals,
    "spectra": paper_wang.spectra,
    "statistics": paper_wang.statistics,
    "estimates": paper_wang.estimates,
    "spread": paper_verify.spread,
    **paper_siekiera.FIGURES,
}


#: A kind of data or schedule, and its sizes by the phrases that they fill.
_Described = tuple[str, dict[str, float]]


def _data(runs: Runs) -> _Described:
    data = runs.result["data"]
    kind = "Real 1000 Genomes " + ("excerpts" if data["bases"] < AUTOSOME_BASES / 2 else "data")
    if runs.stand_in:
        kind = "SIMULATED STAND-IN, not real data"
    elif data["simulated"]:
        kind = "Data simulated by msprime"
    return kind, {"{} Mb": round(data["bases"] / 1e6, 1), "n = {}": sum(data["populations"].values())}


def _schedule(runs: Runs) -> _Described:
    settings = Anneal(**runs.result["provenance"]["spec"]["anneal"])
    reduced = settings.is_reduced(len(runs.result["data"]["populations"]))
    return "REDUCED SCHEDULE" if reduced else "Published schedule", {
        "{} iterations": runs.result["anneal"]["iterations"],
        "{} batches": settings.batches,
        f"K = {{}} (paper: {_PUBLISHED_RUNS})": len(runs.results) * settings.runs,
    }


def _experiment(runs: Runs) -> _Described:
    simulated, snps = runs.result["provenance"]["spec"]["simulate"], runs.result["data"]["snps"]
    kind = "Simulated experiments" if simulated else "Real Pool-Seq data"
    if simulated and snps < _PUBLISHED_SNPS:
        kind += f" of REDUCED SIZE (the paper: {_PUBLISHED_SNPS:,} SNPs)"
    return kind, {"{} SNPs": snps}


def _span(values: list[float]) -> str:
    return " to ".join(f"{value:,g}" for value in sorted({min(values), max(values)}))


def _stamp(groups: Sequence[Runs]) -> list[str]:
    """A sentence for each kind of data and of schedule. It is read from the runs, so it cannot be out of
    date."""
    # The methods of one experiment read the same files, and differ only in the ends that they trim.
    firsts = [next(same) for _, same in itertools.groupby(groups, lambda runs: runs.experiment)]
    found = [(_data if "parameters" in runs.result else _experiment)(runs) for runs in firsts]
    kinds: dict[str, list[dict[str, float]]] = {}
    for kind, sizes in found + [_schedule(runs) for runs in groups if runs.method == "anneal"]:
        kinds.setdefault(kind, []).append(sizes)
    return [
        f"{kind}: {', '.join(phrase.format(_span([one[phrase] for one in each])) for phrase in each[0])}."
        for kind, each in kinds.items()
    ]


def _stamped(figure: Figure, title: str, footer: list[str], stand_in: bool) -> bytes:
    """The figure under its title and over its caption and stamp, so that every copy has them."""
    width = figure.get_figwidth()
    dpi, colour = min(_MAX_DPI, int(_MAX_PIXELS / width)), "#B00020" if stand_in else "black"

    def band(lines: list[str], size: float, **style: Any) -> Figure:
        columns = int(_CHARACTERS_PER_INCH * width / size)
        wrapped = [part for line in lines for part in textwrap.wrap(line, columns)]
        strip = Figure((width, size * (1 + 1.3 * len(wrapped)) / 72))
        strip.text(0.01, 0.5, literal("\n".join(wrapped)), va="center", color=colour, fontsize=size, **style)
        return strip

    size = max(9, 0.7 * width)
    top = band([f"{title}, on SIMULATED STAND-IN data" if stand_in else title], 1.2 * size, fontweight="bold")
    parts = [
        Image.open(io.BytesIO(png(part, dpi))).convert("RGB") for part in (top, figure, band(footer, size))
    ]
    whole, buffer = Image.fromarray(np.vstack([np.asarray(part) for part in parts])), io.BytesIO()
    whole.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(buffer, "png")
    return buffer.getvalue()


def _markdown(title: str, caption: str, lines: list[str], tables: Sequence[PrintedTable]) -> bytes:
    parts = [f"# {title}", f"**{' '.join(lines)}**", caption]
    for table in tables:
        rows = [table.header, ["---"] * len(table.header), *table.rows]
        parts += [f"## {table.title}", "\n".join(f"| {' | '.join(map(number, row))} |" for row in rows)]
    return ("\n\n".join(parts) + "\n").encode()


def draw(description: Path) -> list[Path]:
    """Make the drawing that `make_plan` described in this file. Returns the files written."""
    wanted = read_json(description, DRAWING_FORMAT)
    shown, stored = map(Path, wanted["outputs"])
    groups = [
        Runs(name, **entry | {"folders": list(map(Path, entry["folders"]))})
        for name, entry in wanted["runs"].items()
    ]
    folders = [folder for runs in groups for folder in runs.folders]
    if unfinished := [str(folder) for folder in folders if not (folder / "result.json").exists()]:
        raise PopgenError(
            f"{shown} is not drawn, for these runs failed or have not ended: {', '.join(unfinished)}"
        )
    if wanted["draw"] == "models":
        drawn = paper_wang.models(list(map(Path, wanted["models"])))
    elif wanted["draw"] in DRAWINGS:
        drawn = DRAWINGS[wanted["draw"]](groups)
    else:
        raise PopgenError(f"{shown.stem}: draw: expected one of models, {', '.join(DRAWINGS)}")
    if (drawn.figure is None) != (shown.suffix == ".md"):
        raise PopgenError(f"{shown.stem}: the names of tables, and only theirs, must hold the word `table`")

    title, lines, stand_in = wanted["title"], _stamp(groups), any(runs.stand_in for runs in groups)
    content = (
        _stamped(drawn.figure, title, [drawn.caption, " ".join(lines)], stand_in)
        if drawn.figure
        else _markdown(title, drawn.caption, lines, drawn.tables)
    )
    written = [shown, stored]
    for runs in groups:
        for spectrum in runs.folders[0].glob("*.obs") if runs.method == "fastsimcoal" else ():
            written.append(shown.with_name(f"{runs.experiment}_{spectrum.name}"))
            write_file(written[-1], spectrum.read_bytes())
    write_file(shown, content)
    write_json(
        stored,
        {
            "format": DRAWN_FORMAT,
            "title": title,
            "profile": wanted["profile"],
            "stamp": lines,
            "caption": drawn.caption,
            "figure": shown.name if drawn.figure else None,
            "tables": [table._asdict() for table in drawn.tables],
            "numbers": drawn.numbers,
            "runs": {runs.name: runs.record() for runs in groups},
        },
    )
    return written


def write_page(out: Path, results: Sequence[Path]) -> None:
    """One self-contained page of the drawings that these JSON files belong to."""
    page = Page("popgen: every figure and table")
    for path in results:
        stored = read_json(path, DRAWN_FORMAT)
        page.heading(f"{stored['title']} (make {path.stem})")
        if stored["stamp"]:
            page.note(" ".join([f"Profile {stored['profile']}.", *stored["stamp"]]))
        if stored["figure"]:
            page.figure(path.with_name(stored["figure"]).read_bytes(), stored["caption"])
        else:
            page.text(stored["caption"])
        for table in stored["tables"]:
            page.text(table["title"])
            page.table(table["header"], table["rows"])
    with atomic(out) as scratch:
        page.write(scratch)
