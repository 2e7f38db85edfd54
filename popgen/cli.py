"""The `popgen` command: options in, one library call, text out."""

import logging
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import popgen

from .errors import PopgenError, is_warning

PATH = click.Path(path_type=Path)


def _overrides(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    from .spec import parse_yaml

    overrides = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise PopgenError(f"--set {pair}: expected KEY=VALUE, such as anneal.iterations=50")
        overrides[key.strip()] = parse_yaml(value, name=f"--set {key}")
    return overrides


def _options(*decorators: Callable) -> Callable:
    def apply(command: Callable) -> Callable:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _hush(_context: click.Context, _option: click.Parameter, quiet: bool) -> None:
    if quiet:
        logging.getLogger("popgen").setLevel(logging.WARNING)


spec_options = _options(
    click.option("--quiet", is_flag=True, callback=_hush, expose_value=False, help="Show no progress."),
    click.option("--threads", type=click.IntRange(1, 1024), help="Threads to use.  [default: every core]"),
    click.option(
        "--set",
        "overrides",
        multiple=True,
        metavar="KEY.SUBKEY=VALUE",
        callback=_overrides,
        help="Change a key of the spec; `null` removes it. Paths here are relative to the current folder.",
    ),
    click.option(
        "--cache",
        type=PATH,
        envvar="POPGEN_CACHE",
        show_envvar=True,
        help="Folder of prepared data, which runs can share.  [default: prepared/ in the run folder]",
    ),
)
run_options = _options(
    spec_options,
    click.option("--out", type=PATH, required=True, help="The run folder. An interrupted run resumes in it."),
    click.option("--seed", type=int, help="Replaces the spec's seed."),
    click.option("--force", is_flag=True, help="Replace a run that the folder already holds."),
)
data_options = _options(
    click.argument("files", type=PATH, nargs=-1, required=True, metavar="SPEC | VCF... | SPECTRUM"),
    click.option("--mut", type=float, metavar="RATE", help="Mutations per base per generation."),
    click.option("--panel", type=PATH, metavar="FILE", help="A table of sample and population."),
    click.option("--callable", type=PATH, metavar="FILE", help="A mask of the bases that could be called."),
    click.option(
        "--sequence-length",
        metavar="N",
        help="Bases that were sequenced, where no mask says so; or `unknown`, for a relative history.",
    ),
    click.option("--generation-time", type=float, metavar="YEARS", help="Gives times in years too."),
)


@contextmanager
def _spec(files: tuple[Path, ...], options: dict[str, Any]) -> Iterator[Any]:
    """The spec that `files` are or stand for. The flags of `data_options` move into the overrides."""
    from .fit_shorthand import FLAGS, Shorthand, in_flags, spec_of

    flags = {key: options.pop(flag[2:].replace("-", "_")) for flag, key in FLAGS.items()}
    flags = {key: value for key, value in flags.items() if value is not None}
    options["overrides"] = options["overrides"] | flags
    spec = spec_of(files, bool(flags))
    try:
        yield spec
    except PopgenError as error:
        if isinstance(spec, Shorthand):
            raise PopgenError(in_flags(str(error))) from None
        raise


def _show(value: Any, indent: str = "") -> None:
    from .report import number

    for key, item in value.items():
        if isinstance(item, dict):
            if item:
                click.echo(f"{indent}{key}:")
                _show(item, indent + "  ")
        elif isinstance(item, list):
            more = f", and {len(item) - 12:,} more" if len(item) > 12 else ""
            if item:
                click.echo(f"{indent}{key}: {', '.join(map(number, item[:12]))}{more}")
        elif item is not None:
            click.echo(f"{indent}{key}: {number(item)}")


def _conclude(result: dict[str, Any], page: Path | None = None) -> None:
    for line in result.get("summary", ()):
        click.echo(line)
    for note in result.get("notes", ()):
        click.echo(note if is_warning(note) else f"Note: {note}")
    if page and page.name in result.get("files", [page.name]):
        click.echo(f"Report: {page}")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(popgen.__version__, prog_name="popgen")
@click.option("--quiet", is_flag=True, help="Show no progress.")
def commands(quiet: bool) -> None:
    """Generative population genetics: fit demographic models and forecast allele frequencies."""
    logger = logging.getLogger("popgen")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.WARNING if quiet else logging.INFO)


@commands.command()
@data_options
@run_options
def fit(files: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Infer a demographic history from genomes.

    \b
        popgen fit calls.vcf.gz --mut 3e-9 --panel pops.tsv --out run

    This needs no model, and saves its spec as run/spec.yaml. `--set model=im` fits a model.
    """
    with _spec(files, options) as spec:
        _conclude(popgen.fit(spec, out=out, **options), out / "report.html")


@commands.command()
@click.argument("spec", type=PATH)
@run_options
def forecast(spec: Path, out: Path, **options: Any) -> None:
    """Forecast allele frequencies from a Pool-Seq time series."""
    _conclude(popgen.forecast(spec, out=out, **options), out / "report.html")


@commands.command()
@data_options
@spec_options
def check(files: tuple[Path, ...], **options: Any) -> None:
    """Validate a spec and its data; say what is kept and dropped, and how long a run takes."""
    with _spec(files, options) as spec:
        found = popgen.check(spec, **options)
    _show(found["data"])
    _conclude(found)
    seconds = found["expected_seconds"]
    expected = f"{seconds:.0f} seconds" if seconds < 100 else f"{seconds / 60:.0f} minutes"
    click.echo(f"The spec is valid. Expected run time: about {expected}.")


@commands.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, help="A .vcf, .vcf.gz or .trees file.")
@click.option("--length", type=float, default=1e6, show_default=True, help="Bases in each contig.")
@click.option("--contigs", type=int, default=1, show_default=True, help="Independent contigs (VCF only).")
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--force", is_flag=True, help="Replace an earlier simulation.")
def simulate(run: Path, **options: Any) -> None:
    """Simulate genomes from a fitted model, with msprime."""
    for path in popgen.simulate(run, **options):
        click.echo(f"Wrote {path}")


@commands.command()
@click.argument("runs", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, default="results/compare", show_default=True, help="Folder for the page.")
@click.option("--force", is_flag=True, help="Replace a comparison of other runs.")
def compare(runs: tuple[Path, ...], out: Path, force: bool) -> None:
    """Rank models fitted to the same data, on held-out blocks."""
    _conclude(popgen.compare(runs, out=out, force=force), out / "compare.html")


@commands.command("compile")
def compile_() -> None:
    """Compile popgen's numerical code for this machine now, so that the first fit need not."""
    from .spec import BUNDLED

    click.echo("Compiling, which takes a minute or two.", err=True)
    logging.getLogger("popgen").setLevel(logging.WARNING)
    # The shortest runs of the demos that still reach their compiled code.
    brief = {
        "match.effort": 0.05,
        "match.max_rounds": 2,
        "evaluation_windows": 100,
        "data.haplotypes.CEU": 16,
    }
    with tempfile.TemporaryDirectory() as folder:
        for model in ("auto", "const"):
            overrides = brief | {"model": model, "clean": model == "const"}
            popgen.fit(BUNDLED / "specs/demo.yaml", out=Path(folder, model), overrides=overrides)
        popgen.forecast(
            BUNDLED / "specs/er/demo.yaml", out=Path(folder, "er"), overrides={"simulate.snps": 2000}
        )


@commands.group()
def paper() -> None:
    """Steps behind the Makefile's figures, downloads and archive."""


@paper.command()
@click.argument("goals", nargs=-1, required=True)
@click.option("--profile", default="quick", show_default=True)
@click.option("--data", type=PATH, envvar="DATA", show_envvar=True, help="A folder of 1000 Genomes files.")
@click.option("--rules", type=PATH, help="Write rules for make here.")
@click.option("--slurm", type=PATH, help="Write a script that submits the jobs here.")
def plan(
    goals: tuple[str, ...], profile: str, data: Path | None, rules: Path | None, slurm: Path | None
) -> None:
    """Write the specs of the runs that some results need, and say what they will cost."""
    from .paper_plan import make_plan
    from .paper_rules import write_makefile, write_submission

    planned = make_plan(goals, profile=profile, data=data)
    if slurm and planned.checks:
        raise PopgenError("`verify` is short, and is not submitted; run `make verify`")
    for line in planned.cost() or ([] if rules else ["No runs to make."]):
        click.echo(line)
    if rules:
        write_makefile(planned, rules)
    if slurm:
        write_submission(planned, slurm)


@paper.command()
@click.argument("spec", type=PATH)
@click.option("--out", type=PATH, required=True, help="The run folder.")
@click.option("--seed", type=int, help="Replaces the spec's seed.")
@click.option("--threads", type=click.IntRange(1, 1024), help="Threads to use.  [default: every core]")
@click.option("--cache", type=PATH, help="Folder of prepared data, which runs can share.")
def peer(spec: Path, **options: Any) -> None:
    """Fit a spec's frequency spectrum with moments, and export it for fastsimcoal."""
    from .paper_peers import peer
    from .report import number

    for name, entry in peer(spec, **options)["parameters"].items():
        click.echo(f"{name}  {number(entry['estimate'])}")


@paper.command()
@click.argument("description", type=PATH)
def draw(description: Path) -> None:
    """Draw a planned figure or table from its run folders."""
    from .paper_draw import draw

    for path in draw(description):
        click.echo(f"Wrote {path}")


@paper.command()
@click.argument("out", type=PATH)
@click.argument("results", type=PATH, nargs=-1, required=True)
def page(out: Path, results: tuple[Path, ...]) -> None:
    """Show drawings, named by their JSON files, on one page."""
    from .paper_draw import write_page

    write_page(out, results)
    click.echo(f"Wrote {out}")


@paper.command()
@click.argument("reruns", nargs=-1, required=True, metavar="RUN=FOLDER...")
def verify(reruns: tuple[str, ...]) -> None:
    """Compare fresh runs with the committed numbers."""
    from .paper_verify import altered, compare

    checks = compare({run: Path(folder) for run, _, folder in (pair.partition("=") for pair in reruns)})
    rows = [["Run", "Number", "Committed", "Found", "Tolerance", ""]]
    for check in checks:
        verdict = "identical" if check.found == check.committed else "ok"
        if not check.passed:
            verdict = f"MISMATCH in {', '.join(check.files)}"
        values = (check.committed, check.found, check.tolerance)
        rows.append([check.run, check.name, *("none" if x is None else f"{x:.5g}" for x in values), verdict])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    problems = []
    if failed := sum(not check.passed for check in checks):
        problems.append(f"{failed} of {len(checks)} numbers do not reproduce")
    if changed := altered():
        problems.append(f"in paper/, these differ from SHA256SUMS: {', '.join(changed)}")
    if problems:
        raise PopgenError("; ".join(problems))
    click.echo(f"All {len(checks)} numbers reproduce, and the committed files match their checksums.")


@paper.command()
def adopt() -> None:
    """Replace the committed results with those in paper/reference/."""
    from .paper_verify import adopt

    click.echo(f"Copied {len(adopt())} files into paper/.")


@paper.command()
@click.argument("listing", type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder to fill.")
def download(listing: Path, out: Path) -> None:
    """Fetch the files of a list, resuming any that are half there."""
    from .paper_download import download

    files = download(listing, out)
    checked = sum(item.md5 is not None for item in files)
    click.echo(
        f"{out} holds all {len(files)} files. {checked} have a published checksum, checked on arrival."
    )


@paper.command()
@click.option("--out", type=PATH, default="dist", show_default=True, help="The folder for the bundle.")
def archive(out: Path) -> None:
    """Pack the source, specs, locks and committed results."""
    from .paper_archive import archive

    for path in archive(Path(), out):
        click.echo(f"Wrote {path}")


@paper.command()
@click.argument("files", type=PATH, nargs=-1, required=True)
@click.option("--site", required=True, help="https://zenodo.org, or https://sandbox.zenodo.org for a trial.")
@click.option("--draft", type=int, help="The number of a draft to go on with.  [default: a new one]")
@click.option("--metadata", type=PATH, default=".zenodo.json", show_default=True)
def upload(files: tuple[Path, ...], **options: Any) -> None:
    """Make a draft on Zenodo, with the token in ZENODO_TOKEN. It is never published from here."""
    from .paper_archive import upload

    click.echo(f"The draft is at {upload(files, **options)}; read it, and publish it there.")


def main() -> None:
    """Run a command. A user's mistake ends in one message and no traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(commands(prog_name="popgen", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, SystemError) as error:
        # Numba wraps an interrupt that reaches compiled code.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if not isinstance(cause, click.Abort | KeyboardInterrupt):
            raise
        click.echo("Interrupted. The same command resumes from the last checkpoint.", err=True)
        sys.exit(130)
    except PopgenError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. The same command resumes from the last checkpoint.")
