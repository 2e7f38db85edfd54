"""Draws a planned figure or table from its run folders, stamps it, and gathers drawings on one page."""

import functools
import io
import json
import shutil
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from . import paper_wang
from .errors import PopgenError
from .paper_plan import DRAWING_FORMAT
from .paper_runs import Drawn, PrintedTable, Runs, stamp
from .report import Page, literal, number, png
from .storage import atomic, check_format, write_json

FORMAT = "popgen-paper-result/1"


def _forecasts(name: str, groups: Sequence[Runs]) -> Drawn:
    from .paper_siekiera import FIGURES

    figure, numbers = FIGURES[name]([folder for runs in groups for folder in runs.folders])
    return Drawn("", figure, numbers=numbers)


DRAWINGS: dict[str, Callable[[Sequence[Runs]], Drawn]] = {
    "accuracies": paper_wang.accuracies,
    "annealing": paper_wang.annealing,
    "errors": paper_wang.errors,
    "intervals": paper_wang.intervals,
    "spectra": paper_wang.spectra,
    "statistics": paper_wang.statistics,
    "estimates": paper_wang.estimates,
    "spread": paper_wang.spread,
    **{
        name: functools.partial(_forecasts, name)
        for name in ("er-fig1", "er-fig3", "er-fig4", "er-fig5", "er-compare")
    },
}


def read_stored(path: Path, expected_format: str = FORMAT) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise PopgenError(f"{path}: not valid JSON ({error})") from None
    check_format(path, stored.get("format") if isinstance(stored, dict) else None, expected_format)
    return stored


def _stamped(figure: Figure, title: str, footer: list[str], stand_in: bool) -> bytes:
    """The figure under its title and over its caption and stamp, so that every copy has them."""
    width = figure.get_figwidth()
    dpi, colour = min(110, int(1900 / width)), "#B00020" if stand_in else "black"

    def band(lines: list[str], size: float, **style: Any) -> Figure:
        wrapped = [part for line in lines for part in textwrap.wrap(line, int(118 * width / size))]
        strip = Figure((width, size * (1 + 1.3 * len(wrapped)) / 72))
        strip.text(0.01, 0.5, literal("\n".join(wrapped)), va="center", color=colour, fontsize=size, **style)
        return strip

    size = max(9, 0.7 * width)
    top = band([title + ", on SIMULATED STAND-IN data" * stand_in], 1.2 * size, fontweight="bold")
    parts = [
        Image.open(io.BytesIO(png(part, dpi))).convert("RGB") for part in (top, figure, band(footer, size))
    ]
    whole, buffer = Image.fromarray(np.vstack([np.asarray(part) for part in parts])), io.BytesIO()
    whole.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(buffer, "png")
    return buffer.getvalue()


def _markdown(title: str, caption: str, lines: list[str], tables: Sequence[PrintedTable]) -> bytes:
    parts = [f"# {title}", *(f"**{line}**" for line in lines), caption]
    for table in tables:
        rows = [table.header, ["---"] * len(table.header), *table.rows]
        parts += [f"## {table.title}", "\n".join(f"| {' | '.join(map(number, row))} |" for row in rows)]
    return ("\n\n".join(parts) + "\n").encode()


def draw(description: Path) -> list[Path]:
    """Make the drawing that `make_plan` described in this file. Returns the files written."""
    wanted = read_stored(description, DRAWING_FORMAT)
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

    title, lines, stand_in = wanted["title"], stamp(groups), any(runs.stand_in for runs in groups)
    content = (
        _stamped(drawn.figure, title, [drawn.caption, *lines], stand_in)
        if drawn.figure
        else _markdown(title, drawn.caption, lines, drawn.tables)
    )
    written = [shown, stored]
    for runs in groups:
        for spectrum in runs.folders[0].glob("*.obs") if runs.method == "fastsimcoal" else ():
            written.append(shown.with_name(f"{runs.experiment}_{spectrum.name}"))
            with atomic(written[-1]) as scratch:
                shutil.copyfile(spectrum, scratch)
    with atomic(shown) as scratch:
        scratch.write_bytes(content)
    write_json(
        stored,
        {
            "format": FORMAT,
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
        stored = read_stored(path)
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
