"""Tables as people save them: one reader for panels, designs, masks and maps, and a writer of TSV."""

import csv
import io
import itertools
import os
import re
import sys
import unicodedata
import warnings
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from lzma import LZMAError
from pathlib import Path
from typing import Any, BinaryIO

import charset_normalizer
import numpy as np
from xopen import xopen

from .errors import PopgenError
from .storage import atomic

#: Columns beyond these are not read.
MAX_COLUMNS = 256

_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
#: xopen inflates with whichever of these libraries the platform has, and each raises its own error.
_INFLATE_ERRORS = tuple(
    sys.modules[name].error for name in ("zlib", "isal.isal_zlib", "zlib_ng.zlib_ng") if name in sys.modules
)
#: What a spreadsheet shows for a failed formula, in any language: #N/A, #REF!, #DIV/0!, #¿NOMBRE?, #NV.
_ERROR_VALUE = re.compile(r"#(?:[¡¿]?[^\W\d_a-z]+(?:/0)?[!?]|[^\W\d_]/[^\W\d_]|NV)")
_REMARK = re.compile(
    rf"""[ "]*(?:(?!{_ERROR_VALUE.pattern}(?![^\s,;"]))#|```|(?i:sep=.$"""
    r"|(?:track|browser)[ \t]+(?:\w+=|position|hide|pack|dense|full))).*",
    re.M,
)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_TEXT = np.dtypes.StringDType()
_TOP_LINES = 200
#: Rows that become arrays together. Small blocks die young, which spares the garbage collector.
_BLOCK_ROWS = 250


def check_bgzf_end(path: Path) -> None:
    """Refuse a bgzipped file that lacks its end marker: cut between blocks, it still inflates cleanly."""
    with path.open("rb") as file:
        start = file.read(16)
        if start[:4] == _BGZF_END[:4] and start[12:14] == b"BC":
            file.seek(max(0, path.stat().st_size - len(_BGZF_END)))
            if file.read() != _BGZF_END:
                raise PopgenError(f"{path}: the file is truncated (bgzip's end marker is missing)")


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """The bytes of a file, inflated if it is compressed. Truncation and corruption raise PopgenError."""
    try:
        check_bgzf_end(path)
        # Opened by descriptor, so that xopen goes by the content and not by the name.
        with open(os.open(path, os.O_RDONLY), "rb") as raw, xopen(raw, "rb", threads=0) as file:
            yield file
    except (EOFError, OSError, LZMAError, *_INFLATE_ERRORS) as error:  # type: ignore[misc]
        cause = getattr(error, "strerror", None) or f"the file is truncated or corrupt ({error})"
        raise PopgenError(f"{path}: {cause}") from None


@dataclass(frozen=True)
class Table:
    """The data rows of a table, as text. Columns are counted from 0; `what` names one in messages."""

    path: Path
    header: list[str]
    """The header's cells, or nothing if there is none."""
    candidates: dict[str, list[int]]
    """For each name, every column whose heading matches it. Names that match none are left out."""
    cells: list[np.ndarray]
    """One array of stripped text a column; short rows are filled with empty text."""
    lines: np.ndarray
    """The line of the file, from 1, of each row."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def columns(self) -> dict[str, int]:
        """The column of each name that exactly one heading matches."""
        return {name: found[0] for name, found in self.candidates.items() if len(found) == 1}

    def heading(self, column: int) -> str:
        """A column's heading as written, or its number."""
        return (self.header[column] if column < len(self.header) else "") or f"column {column + 1}"

    def column(self, name: str, what: str) -> int | None:
        """The one column whose heading matches `name`, or None. Several are an error."""
        found = self.candidates.get(name, [])
        if len(found) > 1:
            listed = " or ".join(f"`{self.heading(i):.60}` (column {i + 1})" for i in found)
            raise PopgenError(
                f"{self.path}: the {what} could be {listed}. Keep one, and remove or rename the others."
            )
        return found[0] if found else None

    def error(self, row: int | np.integer, cause: str) -> PopgenError:
        """The error to raise for a mistake in a row."""
        return PopgenError(f"{self.path}, line {self.lines[row]}: {cause}")

    def text(self, column: int, what: str) -> np.ndarray:
        """A column in which no cell may be empty, or hold a spreadsheet's error value."""
        cells = self.cells[column] if column < len(self.cells) else np.full(len(self), "", _TEXT)
        if (empty := cells == "").any():
            raise self.error(empty.argmax(), f"the {what} (column {column + 1}) is missing")
        for row in np.flatnonzero(np.strings.startswith(cells, "#")):
            if _ERROR_VALUE.fullmatch(cells[row]):
                raise self.error(
                    row, f"the {what} is {cells[row]}, a spreadsheet's error. Mend it, or remove the row."
                )
        return cells

    def numbers(self, column: int, what: str) -> np.ndarray:
        """A column of finite float64 numbers, written with a decimal point or comma."""
        cells = self.text(column, what)
        try:
            values = np.strings.replace(cells, ",", ".").astype(np.float64)
            wrong = ~np.isfinite(values)
        except ValueError:
            wrong = np.array([not is_number(cell) for cell in cells])
        if wrong.any():
            row = wrong.argmax()
            raise self.error(row, f"expected a number for the {what}, found {cells[row]!r:.60}")
        return values

    def integers(self, column: int, what: str) -> np.ndarray:
        """A column of int64 numbers. `12.0` and `1e+05` are whole; `1,000` and `1.000` are ambiguous."""
        cells = self.text(column, what)
        try:
            return cells.astype(np.int64)
        except (ValueError, OverflowError):
            values = self.numbers(column, what)
        wrong = (values != np.round(values)) | (np.abs(values) > 2**53)
        wrong |= np.array([bool(_THOUSANDS.fullmatch(cell)) for cell in cells])
        if wrong.any():
            row = wrong.argmax()
            raise self.error(
                row, f"expected a whole number in plain digits for the {what}, found {cells[row]!r:.60}"
            )
        return values.astype(np.int64)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def read_text(path: Path) -> str:
    """The text of a file, whatever its compression and encoding."""
    with reading(path) as file:
        content = file.read()
    encodings = ["utf_8", "utf_16", "utf_32", "cp1252"]
    match = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=np.inf).best()
    if match is None or "\0" in str(match):
        raise PopgenError(
            f"{path}: not a text table. Save a spreadsheet as .xlsx, CSV or tab-separated text."
        )
    return str(match)


def _worksheet(path: Path, headings: Mapping[str, str], width: int) -> str:
    """As tab-separated text, the only sheet of a workbook that is filled, or else that has the header."""
    import openpyxl

    try:
        # Its warnings are about styles and extensions, which it would drop if it saved the file.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(path, data_only=True)
    except Exception as error:
        raise PopgenError(
            f"{path}: cannot be read as a workbook ({error}). Save it again as .xlsx."
        ) from None
    sheets = {
        sheet.title: [
            ["" if cell is None else " ".join(str(cell).split()) for cell in row] for row in sheet.values
        ]
        for sheet in book.worksheets
    }
    filled = [name for name, rows in sheets.items() if any(map(any, rows))]
    headed = [
        name for name in filled if any(_is_header(r, headings, width) for r in sheets[name][:_TOP_LINES])
    ]
    if len(names := headed or filled) > 1:
        raise PopgenError(
            f"{path}: the table could be on sheet {' or '.join(names):.200}. Save one as a file of its own."
        )
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(sheets[names[0]] if names else [])
    return text.getvalue()


def _normalised(text: str) -> str:
    """With one form for accents, spaces and line ends."""
    text = unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\xa0", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return enumerate((line[0].rstrip(" \n") for line in re.finditer(r".*\n|.+", text)), 1)


def _split(line: str, separator: str) -> list[str]:
    """The cells of one line near the top, which may be a title with stray quotes."""
    line = line.replace("\t", " ").strip() if separator == " " else line
    cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _separator(lines: list[str], width: int) -> str:
    """The first of tab, semicolon and comma that cuts half of the lines into `width` cells; else space."""
    lines = [line for line in lines if line.strip(' \t,;"')]
    for separator in "\t;,":
        rows = [_split(line, separator) for line in lines]
        # In `chr1 5 9 255,0,0` the commas belong to an extra column.
        fitting = [_filled(row) >= width and sum(map(is_number, row[0].split())) < 2 for row in rows]
        if 2 * sum(fitting) >= len(rows):
            return separator
    return " "


def _headings(cells: list[str], headings: Mapping[str, str]) -> dict[str, list[int]]:
    words = [re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold()) for cell in cells]
    found = {
        name: [i for i, word in enumerate(words) if re.fullmatch(pattern, word)]
        for name, pattern in headings.items()
    }
    return {name: columns for name, columns in found.items() if columns}


def _is_header(cells: list[str], headings: Mapping[str, str], width: int) -> bool:
    found = _headings(cells, headings)
    return min(len(found), len(set().union(*found.values()))) >= min(2, width)


def _find_start(
    top: list[tuple[int, str]], separator: str, headings: Mapping[str, str], width: int, numeric: bool
) -> tuple[list[str], int]:
    """The header, if any, and the number of the first line that may hold data."""
    rows = [(number, _split(line.lstrip("# "), separator), _REMARK.match(line)) for number, line in top]
    headers = [row for row in rows if _is_header(row[1], headings, width)]
    for number, cells, remark in headers:
        if not remark and not any(map(is_number, cells[:width])):
            # Rows above a header are titles, unless they are data and the header is a stray.
            above = [row for n, row, r in rows if n < number and not r and _filled(row) >= _filled(cells)]
            if not (numeric and any(sum(map(is_number, row)) >= 2 for row in above)):
                return cells, number + 1
    for number, cells, remark in rows:
        # A numeric row that is short of cells is a mistake to report, not a title.
        is_data = any(map(is_number, cells)) and _filled(cells) > 1 if numeric else _filled(cells) >= width
        if is_data and not remark:
            commented = [row for n, row, _ in headers if n < number and _filled(row) == _filled(cells)]
            if commented:
                return commented[-1], number
            # A line of words that spans the columns is a header, even if its headings are unknown.
            last = next((row for n, row, r in reversed(rows) if n < number and not r and _filled(row)), [])
            spans = numeric and _filled(last) == _filled(cells)
            return (last if spans and (separator != " " or _headings(last, headings)) else []), number
    return [], 1


def _cells(text: str, separator: str, path: Path, start: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The columns of `text`, which begins at line `start` of the file, and the line of each row."""
    text = re.sub("\n" + _REMARK.pattern, "\n", "\n" + text, flags=re.M)
    if separator == " ":
        text = text.replace("\t", " ")
    elif separator == "\t" and " " in text:
        # A row that was typed in by hand may have spaces for its tabs.
        text = re.sub(r"\n([^\t\n]++)$", lambda row: "\n" + "\t".join(row[1].split()), text, flags=re.M)
    source = io.TextIOWrapper(io.BytesIO(text[1:].encode()), "utf-8")
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    blocks: list[list[np.ndarray]] = []
    lines = array("q", [0])
    try:
        while True:
            rows = []
            for row in itertools.islice(reader, _BLOCK_ROWS):
                rows.append(row)
                lines.append(reader.line_num)
            if not rows:
                break
            columns = itertools.islice(itertools.zip_longest(*rows, fillvalue=""), MAX_COLUMNS)
            block = [np.array(list(map(str.strip, column)), _TEXT) for column in columns]
            blocks.append(block or [np.full(len(rows), "", _TEXT)])
    except csv.Error as error:
        raise PopgenError(
            f"{path}, line {start + lines[-1]}: cannot be split into cells; check its quotes ({error})"
        ) from None
    cells = [
        np.concatenate([block[i] if i < len(block) else np.full_like(block[0], "") for block in blocks])
        for i in range(max(map(len, blocks), default=0))
    ]
    return cells, np.array(lines, np.int64)[:-1] + start


def _has_row_names(path: Path, header: list[str], cells: list[np.ndarray], text: str) -> bool:
    """R writes a first column of row numbers, and gives it no heading."""
    if len(header) != len(cells) - 1 or not all(header) or len(cells[0]) < 2:
        return False
    names, last = cells[0][:1000].tolist(), cells[-1][:1000].tolist()
    if not all(name.isdecimal() for name in names) or len(set(names)) < len(names) or not all(last):
        return False
    if names == [str(number) for number in range(1, len(names) + 1)]:
        return True
    if not all(map(is_number, last)):
        return False
    if text.startswith('"'):
        return True
    raise PopgenError(
        f"{path}: the rows have one cell more than the header. If the first column holds row names, "
        "remove it; otherwise give the last column a heading."
    )


def read_table(path: Path, headings: Mapping[str, str], *, width: int = 2, numeric: bool = False) -> Table:
    """Read a table with at least `width` columns, with or without a header.

    `headings` maps each of our names for a column to a regular expression for the headings that it goes by,
    in lower case with only their letters and digits. The header is the row that holds two of them;
    `Table.candidates` is empty without one. `numeric` says that every row holds numbers, so that leading
    rows with none are titles, or a header of unknown headings.

    The file is an .xlsx workbook, or text whose cells may be quoted and separated by tabs, semicolons,
    commas or spaces. Empty rows, `#` comments, `track` lines and repeats of the header are skipped. A table
    with no rows is an error.
    """
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    text = _normalised(_worksheet(path, headings, width) if is_workbook else read_text(path))
    first = next((number for number, line in _lines(text) if line and not _REMARK.match(line)), 1)
    top = list(itertools.islice(_lines(text), max(0, first - _TOP_LINES), first + _TOP_LINES))
    separator = (
        "\t" if is_workbook else _separator([line for _, line in top if not _REMARK.match(line)], width)
    )
    header, start = _find_start(top, separator, headings, width, numeric)
    text = "".join(text.split("\n", start - 1)[start - 1 :])
    cells, lines = _cells(text, separator, path, start)
    keep = np.zeros(len(lines), bool)
    while cells and not (cells[-1] != "").any():
        cells.pop()
    for column in cells:
        keep |= column != ""
    if header:
        keep &= ~np.all([column == name for column, name in zip(cells, header, strict=False)], axis=0)
    if not keep.any() or len(cells) < min(2, width):
        raise PopgenError(
            f"{path}: no rows of data were found; expected a table of {width} or more columns. "
            "Rows that start with # are comments."
        )
    if not keep.all():
        cells = [column[keep] for column in cells]
    if numeric and header and _has_row_names(path, header, cells, text):
        cells = cells[1:]
    return Table(path, header, _headings(header, headings), cells, lines[keep])


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write tab-separated text. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerows(map(cell, row) for row in itertools.chain([header], rows))
