"""The words, figures and tables of a fit, from results written by hand."""

import csv
from xml.etree import ElementTree

import demes
import numpy as np
import pytest

from popgen import fit_figures
from popgen.fit_events import events
from popgen.fit_history import SizeCurve, size_curve
from popgen.fit_report import FIGURE_FILES, write_report
from popgen.fit_summary import answer, quoted, summary_lines
from popgen.storage import plain

TIMES = np.geomspace(10, 1e5, 41)
BASE = {
    "label": "",
    "model": "auto",
    "method": "match",
    "parameters": {},
    "ancestral_size": None,
    "generation_time": None,
    "fixed": {"mut": 1e-8},
    "truth": None,
    "observation": [],
    "notes": [],
    "provenance": {"versions": {"popgen": "1"}},
}


def result_of(curves, **entries):
    history = {name: curve.written(entries.get("ancestral_size")) for name, curve in curves.items()}
    data = {"snps": 1000, "simulated": False, "populations": dict.fromkeys(curves, 8)}
    return plain(BASE | {"history": history, "data": data} | entries)


def curve(sizes, band=1.2):
    return SizeCurve(TIMES, sizes, sizes / band, sizes * band)


def estimate(value, unit):
    ends = {"low": value * 0.8, "high": value * 1.25}
    return {"estimate": value, **ends, "status": "estimated", "unit": unit, "range": [0, 1e12]}


def contact(first="A", unit=None):
    builder = demes.Builder()
    builder.add_deme("ancestor", epochs=[{"start_size": 1e4, "end_time": 4000}])
    steps = [{"start_size": 1000, "end_time": 250}, {"start_size": 3000}]
    builder.add_deme("p1", ancestors=["ancestor"], epochs=steps)
    builder.add_deme("p2", ancestors=["ancestor"], epochs=[{"start_size": 100, "end_size": 1e7}])
    builder.add_migration(source="p2", dest="p1", rate=2e-3, start_time=500)
    graph, names = builder.resolve(), {"p1": first, "p2": "B"}
    ranking = [("secondary-contact", True), ("ancient-migration", True), ("isolation", False)]
    return graph, result_of(
        {name: size_curve(graph, [graph], deme) for deme, name in names.items()},
        scenario="secondary-contact",
        scenarios=[{"name": name, "kept": kept, "excess": 1.0, "T_split": 4000} for name, kept in ranking],
        parameters={
            "T_split": estimate(4000, "generations"),
            "T_contact": estimate(500, "generations"),
            "m_2_to_1": estimate(2e-3, "per generation"),
        },
        generation_time=5,
        ancestral_size=unit,
        **events(graph, names, unit),
    )


def test_a_curve_is_told_by_its_changes():
    sizes = np.select([TIMES < 110, TIMES < 1100], [50_000, 1000], 10_000)
    assert answer(result_of({"all": curve(sizes)}, generation_time=2)) == [
        "The effective size was about 10,000, then fell to 1,000 around 1,100 generations (2,200 years) ago "
        "and rose to 50,000 around 110 generations (220 years) ago. At the most recent time resolved, 10 "
        "generations (20 years) ago, it was 50,000 (95%: 42,000 to 60,000)."
    ]


@pytest.mark.parametrize(("band", "words"), [(2, "no clear change"), (4, "does not determine")])
def test_no_change_is_claimed_that_the_band_does_not_support(band, words):
    assert words in answer(result_of({"all": curve(np.where(TIMES < 500, 3000, 9000), band)}))[0]


def test_a_scenario_is_told_with_its_rivals_and_its_migrants():
    first, ranking, flow = summary_lines(contact()[1])[:3]
    assert "split 4,000 generations ago (95%: 3,200 to 5,000), or 20,000 years (16,000 to 25,000)" in first
    assert "rules out strict isolation." in ranking and "from ancient gene flow" in ranking
    # The harmonic mean of 1,000 and 3,000 is 1,500.
    assert "2Nm = 6 (4.8 to 7.5) from B into A" in flow


def test_relative_times_have_no_years():
    result = contact(unit=1e4)[1]
    assert result["splits"] == [{"time": 0.2, "into": ["A", "B"]}]
    assert result["gene_flow"][0]["2Nm"] == pytest.approx(6)
    assert "years" not in " ".join([*answer(result), *fit_figures.history_table(result).header])


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [(9000, 21_000, ("12,000", "9,000 to 21,000")), (12_301, 12_399, ("12,350", "12,300 to 12,400"))],
)
def test_digits_follow_the_interval(low, high, words):
    assert quoted({"estimate": 12_346, "low": low, "high": high}) == words


def test_the_figure_caps_no_size():
    graph, result = contact()
    axes = fit_figures.history_figure(result, graph).axes[1]
    low, high = axes.get_ylim()
    assert axes.get_yscale() == "log" and low < 110 and high > 9e6


def test_a_report_keeps_names_as_text_and_ranks_its_warnings(tmp_path):
    name = "=<b>$1$"
    graph, result = contact(name)
    counts = [{name: a, "B": b} for a in ("0", "1", "2-8") for b in ("0", "1-8")][1:]
    result["spectrum"] = [{"counts": one, "observed": 0.2, "fitted": 0.21, "z": 1.0} for one in counts]
    result["verdict"] = {"text": "It fits.", "telling": [], "status": "passed"}
    result["notes"] = [
        "Phase is not used.",
        "Warning: These mean nothing.",
        "A: Warning: It will come out low.",
    ]
    write_report(tmp_path / "report.html", result, None, graph)
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page and "1e+12" not in page and "Gutenkunst et al. 2009. Inferring" in page
    assert page.index("split 4,000") < page.index("<img") < page.index("mean nothing")
    assert (
        page.index("mean nothing")
        < page.index("come out low")
        < page.index("Notes on")
        < page.index("Phase is")
    )
    assert {path.name for path in tmp_path.glob("[hs]*")} == set(FIGURE_FILES[:4])
    assert name in ElementTree.parse(tmp_path / "history.svg").getroot().itertext()
    for table in ("history.tsv", "spectrum.tsv"):
        rows = list(csv.DictReader((tmp_path / table).read_text().splitlines(), delimiter="\t"))
        assert rows[0]["population"] == f"'{name}"
    assert (rows[-1]["from"], rows[-1]["to"], rows[-1]["fitted"]) == ("2", "8", "0.21")


def test_many_populations_are_reported_without_a_graph(tmp_path):
    result = result_of({name: curve(np.full(len(TIMES), 5000.0)) for name in "ABC"})
    write_report(tmp_path / "report.html", result, None, None)
    assert "size of C was about 5,000" in (tmp_path / "report.html").read_text()
    assert len((tmp_path / "history.tsv").read_text().splitlines()) == 1 + 3 * len(TIMES)
