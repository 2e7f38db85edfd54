"""Site frequency spectra as dadi, moments, ANGSD and fastsimcoal write them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import hypergeom

from .errors import PopgenError, some
from .genome_spec import MAX_HAPLOTYPES, MAX_POPULATIONS, GenomeData
from .tables import is_number, read_text

#: In one spectrum, and in all its replicates together.
MAX_CELLS = 2_000_000
MAX_REPLICATE_CELLS = 50_000_000
#: Few species have a higher Watterson's theta a base. A spectrum made from SNPs alone has a higher one: its
#: monomorphic cell holds only the SNPs that projection lost.
MAX_THETA = 0.03

_DEME_LABEL = re.compile(r"d(\d+)_\d+")


@dataclass(frozen=True)
class SpectrumFile:
    populations: dict[str, int]
    """Haplotypes, in the order of the axes."""
    counts: np.ndarray
    """An axis of n + 1 for each population; 0 in masked cells."""
    masked: np.ndarray
    """Cells that could hold SNPs but are masked: not the corners, nor the empty half of a folded spectrum."""
    folded: bool
    replicates: np.ndarray
    """(replicates, ...) of `counts`. There may be none."""
    sequence_length: float | None
    """The total of all cells, if the monomorphic cell counts the sites without a SNP."""
    notes: list[str]


@dataclass(frozen=True)
class _Written:
    """What one file holds."""

    spectra: np.ndarray
    """(spectra, ...)"""
    names: tuple[str, ...] = ()
    folded: bool = False
    """Whether the file says so."""
    mask: np.ndarray | None = None
    """Only dadi's format has one, and its corners are not counts of sites."""


def read_spectrum(data: GenomeData) -> SpectrumFile:
    """`data.spectrum` and its replicates, for the populations and sample sizes of `data.haplotypes`."""
    assert data.spectrum
    path, notes = data.spectrum, list[str]()
    file = _read(path, data, notes)
    first = file.spectra[0]
    copies = _copies(first.shape)
    upper = 2 * copies > copies.max()
    segregating = (copies > 0) & (copies < copies.max())
    folded = file.folded or not first[upper].any()
    masked = np.zeros_like(upper) if file.mask is None else file.mask & segregating & ~(folded & upper)
    axes, populations = _chosen(path, file, data)

    def arranged(spectra: np.ndarray) -> np.ndarray:
        return _projected(spectra, axes, list(populations.values()), folded)

    lost = arranged(masked[None].astype(float))[0] > 0
    lost.flat[[0, -1]] = False
    spectra = [arranged(file.spectra)]
    if data.bootstraps:
        spectra = [spectra[0][:1]]
    for other in data.bootstraps:
        replicate = _read(other, data, [])
        if replicate.spectra.shape[1:] != first.shape or replicate.names not in ((), file.names):
            raise PopgenError(f"{other}: its populations or sample sizes are not those of {path.name}")
        spectra.append(arranged(replicate.spectra))
        if sum(part.size for part in spectra) > MAX_REPLICATE_CELLS:
            raise PopgenError(f"data.bootstraps: more than {MAX_REPLICATE_CELLS:,} cells in all; give fewer")
    counts = np.where(lost, 0, np.concatenate(spectra))
    if (snps := counts[0].ravel()[1:-1].sum()) <= 1:
        raise PopgenError(f"{path}: the spectrum holds {snps:.3g} SNPs. Give counts, not proportions.")
    if len(file.spectra) > 1 and not data.bootstraps:
        notes.append(f"The spectra after the first in {path.name} are taken for its bootstrap replicates.")
    if sum(populations.values()) < copies.max():
        notes.append(f"The spectrum is projected to {some(f'{k}: {n}' for k, n in populations.items())}.")
    theta = first[segregating].sum() / first.sum() / watterson_sum(copies.max())
    length = float(first.sum()) if file.mask is None and theta <= MAX_THETA else None
    return SpectrumFile(populations, counts[0], lost, bool(folded), counts[1:], length, notes)


def watterson_sum(haplotypes: int, rarest: int = 1) -> float:
    """The SNPs of at least this minor count that a constant population has, over theta."""
    return float((1 / np.arange(rarest, haplotypes - rarest + 1)).sum())


def _copies(shape: tuple[int, ...]) -> np.ndarray:
    """Of the counted allele in each cell, over all populations."""
    return np.asarray(sum(np.indices(shape, sparse=True)))


def _chosen(path: Path, file: _Written, data: GenomeData) -> tuple[list[int], dict[str, int]]:
    """The file's axis and the haplotypes of each population to fit."""
    sizes = [length - 1 for length in file.spectra.shape[1:]]
    names = list(file.names) or [f"pop{axis + 1}" for axis in range(len(sizes))]
    wanted = data.haplotypes or dict.fromkeys(names, "all")
    known = [name.casefold() for name in names]
    if all(name.casefold() in known for name in wanted):
        axes = [names.index(name) if name in names else known.index(name.casefold()) for name in wanted]
    elif len(wanted) == len(sizes) and (not file.names or len(sizes) == 1):
        axes = list(range(len(sizes)))
    else:
        raise PopgenError(f"data.haplotypes names {some(wanted)}, but {path.name} holds {some(names)}")
    if len(set(axes)) < len(axes) or len(set(names)) < len(names):
        raise PopgenError(f"{path}: a population is named twice, in the file or in `data.haplotypes`")
    populations = {}
    for axis, (name, count) in zip(axes, wanted.items(), strict=True):
        populations[name] = count if isinstance(count, int) else sizes[axis]
        if not 2 <= populations[name] <= sizes[axis]:
            raise PopgenError(
                f"{path}: {name} has {sizes[axis]} haplotypes, fewer than {max(2, populations[name])}. "
                "If the file does not name its populations, list them in its order in `data.haplotypes`."
            )
    return axes, populations


def _projected(spectra: np.ndarray, axes: list[int], sizes: list[int], folded: bool) -> np.ndarray:
    """The expected spectra of `sizes` haplotypes, drawn without replacement from the populations `axes`."""
    others = [axis for axis in range(spectra.ndim - 1) if axis not in axes]
    result = spectra.transpose(0, *(axis + 1 for axis in axes + others))
    result = result.reshape(*result.shape[: len(axes) + 1], -1).sum(-1)
    for axis, size in enumerate(sizes, 1):
        if size < (had := result.shape[axis] - 1):
            chances = np.exp(hypergeom.logpmf(np.arange(size + 1), had, np.arange(had + 1)[:, None], size))
            result = np.moveaxis(np.tensordot(result, chances, (axis, 0)), -1, axis)
    if folded and result.size < spectra.size:
        kept = (1 + np.sign(sum(sizes) - 2 * _copies(result.shape[1:]))) / 2
        result = (result + np.flip(result, tuple(range(1, result.ndim)))) * kept
    return result


def _read(path: Path, data: GenomeData, notes: list[str]) -> _Written:
    lines = [line.strip(" \t,;") for line in read_text(path).splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    rows = [re.findall(r'"[^"]*"|[^\s,;]+', line) for line in lines]
    # Titles, such as fastsimcoal's "1 observations", say nothing that the rest does not.
    start = next((i for i, row in enumerate(rows) if _starts_spectrum(row)), None)
    if start is None:
        raise PopgenError(f"{path}: not a spectrum in the format of dadi, moments, ANGSD or fastsimcoal")
    head, *body = rows[start:]
    minor = bool(re.search(r"MAFpop|MSFS", path.name))
    if _DEME_LABEL.fullmatch(head[0].strip('"')):
        return _Written(_labelled(path, head, body), folded=minor)
    if body and all(map(str.isdecimal, head)) and len(head) - 1 == int(head[0]) and len(head) != len(body[0]):
        shape = [int(size) + 1 for size in head[1:]]
        # `3 5 5 5` could also be the axes of four populations in dadi's old header.
        if len(body[0]) != math.prod(map(int, head)) or len(body[0]) == math.prod(shape):
            return _Written(_shaped(path, body, shape), folded=minor)
    if not all(map(is_number, head)) and head[-1].lower() not in ("nan", "-nan", "inf"):
        return _dadi(path, head, body)
    if body and len(head) < len(body[0]) and all(map(str.isdecimal, head)):
        return _dadi(path, head, body)
    return _angsd(path, [head, *body], data, notes)


def _starts_spectrum(row: list[str]) -> bool:
    if is_number(row[0]):
        return len(row) == 1 or is_number(row[1]) or row[1].lower() in ("folded", "unfolded")
    return bool(_DEME_LABEL.fullmatch(row[0].strip('"')))


def _shaped(path: Path, rows: list[list[str]], shape: list[int], *, check: bool = True) -> np.ndarray:
    """Whole spectra, however they are cut into lines. The last axis runs fastest."""
    cells, found = math.prod(shape), sum(map(len, rows))
    if cells > MAX_CELLS or len(shape) > MAX_POPULATIONS or sum(shape) - len(shape) > MAX_HAPLOTYPES:
        raise PopgenError(
            f"{path}: a spectrum may have {MAX_CELLS:,} cells, {MAX_HAPLOTYPES:,} haplotypes and "
            f"{MAX_POPULATIONS} populations at most. Project it down; ANGSD's needs `data.haplotypes`."
        )
    if min(shape) < 2 or not found or found % cells or len(rows[0]) > cells:
        sizes = " and ".join(str(length - 1) for length in shape)
        raise PopgenError(f"{path}: {sizes} haplotypes need {cells:,} numbers, but there are {found:,}")
    try:
        spectra = np.concatenate([np.array(row, float) for row in rows]).reshape(-1, *shape)
    except ValueError as error:
        raise PopgenError(f"{path}: expected only numbers in the spectrum ({error!s:.100})") from None
    return _checked(path, spectra) if check else spectra


def _checked(path: Path, spectra: np.ndarray) -> np.ndarray:
    if (wrong := ~np.isfinite(spectra) | (spectra < 0)).any():
        raise PopgenError(f"{path}: {spectra[wrong][0]:g} is not a count of sites. Give no logarithms.")
    return spectra


def _dadi(path: Path, head: list[str], body: list[list[str]]) -> _Written:
    """The lengths of the axes, `folded` or `unfolded` and names; a line of counts; perhaps one of masks."""
    shape = [int(word) for word in head if word.isdecimal()]
    words = head[len(shape) :]
    if words and (not shape or words[0].lower() not in ("folded", "unfolded")):
        raise PopgenError(f"{path}: expected only numbers, or dadi's header; found {' '.join(words):.60}")
    names = tuple(word.strip("\"'") for word in words[1:])
    if names and len(names) != len(shape):
        raise PopgenError(f"{path}: the header has {len(shape)} sample sizes but {len(names)} names")
    counts, *masks = _shaped(path, body, shape, check=False)
    if len(masks) > 1 or not np.isin(masks, (0, 1)).all():
        raise PopgenError(f"{path}: expected one line of counts, and then one of 0 and 1 for the mask")
    mask = masks[0] == 1 if masks else np.zeros(shape, bool)
    folded = bool(words) and words[0].lower() == "folded"
    return _Written(_checked(path, np.where(mask, 0, counts))[None], names, folded, mask)


def _labelled(path: Path, head: list[str], body: list[list[str]]) -> np.ndarray:
    """fastsimcoal's tables of one or two demes. The axes come in the order of the demes' numbers."""
    body = [row for row in body if row != head and "observation" not in "".join(row[:2])]
    labels = [row[0].strip('"') for row in body]
    row_deme = _DEME_LABEL.fullmatch(labels[0]) if body else None
    if short := [row for row in body if len(row) != len(head) + bool(row_deme)]:
        raise PopgenError(f"{path}: the row that starts `{short[0][0]:.30}` does not fit {len(head)} columns")
    if not row_deme:
        return _shaped(path, body, [len(head)])
    spectra = _shaped(path, [row[1:] for row in body], [len(set(labels)), len(head)])
    column_deme = _DEME_LABEL.findall(head[0])[0]
    return spectra.swapaxes(1, 2) if int(column_deme) <= int(row_deme[1]) else spectra


def _angsd(path: Path, rows: list[list[str]], data: GenomeData, notes: list[str]) -> _Written:
    """A spectrum a line, with nothing to tell its shape."""
    if all(len(row) == 1 for row in rows):
        rows = [[row[0] for row in rows]]
    cells, sizes = len(rows[0]), list(data.haplotypes.values())
    if any(len(row) != cells for row in rows):
        raise PopgenError(f"{path}: the lines differ in length; expected a whole spectrum on each")
    cure = (
        "Give each population's haplotypes, in the file's order, as in `haplotypes: {north: 20, south: 16}`."
    )
    if len(sizes) > 1:
        shape = [size + 1 for size in sizes if isinstance(size, int)]
        if len(shape) < len(sizes) or math.prod(shape) != cells:
            raise PopgenError(f"{path}: `data.haplotypes` does not explain its {cells:,} numbers. {cure}")
        spectra = _shaped(path, rows, shape)
    else:
        spectra = _shaped(path, rows, [cells])
        if sizes == [2 * (cells - 1)]:
            notes.append(f"{path.name} is taken for the filled half of a folded spectrum.")
            spectra = np.pad(spectra, ((0, 0), (0, cells - 1)))
        elif sizes != [cells - 1] and _looks_joint(spectra[0]):
            raise PopgenError(f"{path}: this looks like the spectrum of several populations. {cure}")
        elif not sizes and cells % 2 == 0:
            raise PopgenError(
                f"{path}: {cells} numbers are {cells - 1} haplotypes, or {2 * cells - 2} if they are half "
                "of a folded spectrum. Say which in `data.haplotypes`."
            )
    # `realSFS -nSites` writes a line for each round number of sites, and one for the rest.
    totals = spectra.reshape(len(spectra), -1).sum(1).round()
    if totals[0] % 1000 == 0 and (totals[:-1] == totals[0]).all() and totals[-1] < totals[0]:
        notes.append(f"The lines of {path.name} are taken for parts of the genome, and added up.")
        spectra = spectra.sum(0, keepdims=True)
    return _Written(spectra)


def _looks_joint(counts: np.ndarray) -> bool:
    """Whether the counts leap, far beyond chance, where a second row would start with its singletons."""
    widths = [width for width in range(3, len(counts) // 3 + 1) if len(counts) % width == 0]
    return any(counts[width] > 2 * counts[width - 2 : width].min() + 25 + counts[1] / 20 for width in widths)
