"""The ways in which people save one table."""

import gzip

import openpyxl


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def _text(rows, separator="\t", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def _each(rows, change):
    return [[change(str(cell)) for cell in row] for row in rows]


def _decimal_comma(cell):
    return cell.replace(".", ",") if cell.replace(".", "").isdigit() else cell


#: Each takes the rows, the header first if there is one, and gives the file's bytes.
WAYS = {
    "tabs": lambda rows: _text(rows).encode(),
    "commas": lambda rows: _text(rows, ",").encode(),
    "commas and spaces": lambda rows: _text(rows, ", ").encode(),
    "semicolons": lambda rows: _text(_each(rows, _decimal_comma), ";").encode(),
    "spaces": lambda rows: _text(rows, " ").encode(),
    "aligned": lambda rows: _text(_each(rows, lambda cell: cell.rjust(20)), " ").encode(),
    "tabs, then spaces": lambda rows: (_text(rows[:-1]) + _text(rows[-1:], "  ")).encode(),
    "quoted": lambda rows: _text(_each(rows, lambda cell: f'"{cell}"'), ",").encode(),
    "quoted with spaces": lambda rows: _text(_each(rows, lambda cell: f'"{cell}"'), " ").encode(),
    "crlf": lambda rows: _text(rows, end="\r\n").encode(),
    "cr": lambda rows: _text(rows, end="\r").encode(),
    "no last newline": lambda rows: _text(rows).rstrip().encode(),
    "bom": lambda rows: _text(rows, ",", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda rows: _text(rows, end="\r\n").encode("utf-16"),
    "gzip": lambda rows: gzip.compress(_text(rows).encode()),
    "empty rows": lambda rows: ("\n" + _text(rows, ",", "\n,,\n \n")).encode(),
    "title": lambda rows: ("Données de 2024\n\n" + _text(rows)).encode("cp1252"),
    "padded title": lambda rows: ("My table,,\n,,\n" + _text(rows, ",")).encode(),
    "track": lambda rows: ('browser position chr1:1-9\ntrack name="a b" x=1\n' + _text(rows, " ")).encode(),
    "comments": lambda rows: ("# made, by; me\n" + _text(rows, end="\n# 1 2 3\n")).encode(),
    "excel hint": lambda rows: ("sep=;\n" + _text(rows, ";")).encode(),
    "extra columns": lambda rows: _text([[*row, "note", "a,b,c;d;e"] for row in rows]).encode(),
    "trailing separator": lambda rows: _text(rows, ",", ",\n").encode(),
}
