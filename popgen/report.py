"""Self-contained HTML pages. Every piece of text is escaped, so names from users' files stay text."""

import base64
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

#: Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")

_STYLE = """
body{font:16px/1.5 system-ui,sans-serif;color:#1c2330;max-width:62rem;margin:2rem auto;padding:0 1rem}
h1{line-height:1.2}h2{margin-top:2.2rem;border-bottom:1px solid #d8dde6}
.scroll{overflow-x:auto}table{border-collapse:collapse;margin:1rem 0;font-variant-numeric:tabular-nums}
th,td{padding:.3rem .8rem;border-bottom:1px solid #e3e7ee;text-align:left}th{background:#f3f5f9}
figure{margin:1rem 0}img{max-width:100%}.small{margin:.3rem 0}figcaption,.small{color:#525c6e;font-size:.9rem}
.note{background:#fff6e0;border-left:4px solid #e69f00;padding:.5rem .9rem}
.answer{font-size:1.25rem;line-height:1.4;font-weight:600}
details{margin:.8rem 0}summary{cursor:pointer;font-weight:600}
pre{background:#f3f5f9;padding:.8rem;overflow-x:auto;font-size:.8rem}
"""


def new_figure(width: float, height: float) -> Figure:
    """A figure, in inches, outside pyplot's global state."""
    return Figure(figsize=(width, height), layout="constrained")


def literal(text: str) -> str:
    """A user's text for a plot label: Matplotlib would read what stands between dollars as a formula."""
    return text.replace("$", r"\$")


def png(figure: Figure, dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"agg.path.chunksize": 10_000}):
        figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()


def svg(figure: Figure) -> bytes:
    """With text that can be edited, and the same bytes each time."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "popgen"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def number(value: Any) -> str:
    """A table cell: whole numbers with separators, others to three significant digits."""
    if value is None or value != value:
        return "n/a"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and 100 <= abs(value) < 1e9):
        return f"{value:,.0f}"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


class Page:
    """A report, built from top to bottom."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._parts = [f"<h1>{escape(title)}</h1>"]

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def text(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def answer(self, text: str) -> None:
        """The sentence that the page is there for."""
        self._parts.append(f'<p class="answer">{escape(text)}</p>')

    def small(self, text: str) -> None:
        self._parts.append(f'<p class="small">{escape(text)}</p>')

    def note(self, text: str) -> None:
        """A paragraph that the reader must not miss."""
        self._parts.append(f'<p class="note">{escape(text)}</p>')

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        lines = ["".join(f"<th>{escape(cell)}</th>" for cell in header)]
        lines += ["".join(f"<td>{escape(number(cell))}</td>" for cell in row) for row in rows]
        body = "".join(f"<tr>{line}</tr>" for line in lines)
        self._parts.append(f'<div class="scroll"><table>{body}</table></div>')

    def figure(self, figure: Figure | bytes, caption: str, kind: str = "png") -> None:
        """Embed a figure, or the bytes of an image of this media subtype."""
        data = base64.b64encode(figure if isinstance(figure, bytes) else png(figure)).decode()
        self._parts.append(
            f'<figure><img alt="{escape(caption)}" src="data:image/{kind};base64,{data}">'
            f"<figcaption>{escape(caption)}</figcaption></figure>"
        )

    @contextmanager
    def folded(self, summary: str) -> Iterator[None]:
        """What is added within shows only on a click."""
        self._parts.append(f"<details><summary>{escape(summary)}</summary>")
        yield
        self._parts.append("</details>")

    def details(self, summary: str, data: Any) -> None:
        """Folded JSON, for provenance."""
        with self.folded(summary):
            self._parts.append(f"<pre>{escape(json.dumps(data, indent=1))}</pre>")

    def write(self, path: Path) -> None:
        head = (
            '<!doctype html><html lang="en"><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width,initial-scale=1">'
            f"<title>{escape(self.title)}</title><style>{_STYLE}</style>"
        )
        path.write_text("\n".join([head, *self._parts, "</html>"]), encoding="utf-8")
