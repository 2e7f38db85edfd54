"""The `popgen` command: options in, one library call, text out."""

import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import popgen

from .errors import PopgenError
from .paper_cli import paper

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
    click.argument("spec", type=PATH),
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
        click.echo(f"Note: {note}")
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
@run_options
def fit(spec: Path, out: Path, **options: Any) -> None:
    """Fit a demographic model to genomes."""
    _conclude(popgen.fit(spec, out=out, **options), out / "report.html")


@commands.command()
@run_options
def forecast(spec: Path, out: Path, **options: Any) -> None:
    """Forecast allele frequencies from a Pool-Seq time series."""
    _conclude(popgen.forecast(spec, out=out, **options), out / "report.html")


@commands.command()
@spec_options
def check(spec: Path, **options: Any) -> None:
    """Validate a spec and its data; say what is kept and dropped, and how long a run takes."""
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


commands.add_command(paper)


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
