"""A fit in words: its answer, and the lines that the command prints."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Result = Mapping[str, Any]

SCENARIO_WORDS = {
    "one-population": "a single population",
    "isolation": "strict isolation",
    "migration": "steady gene flow",
    "secondary-contact": "secondary contact",
    "ancient-migration": "ancient gene flow",
}
_STATUS = {
    "estimated": "",
    "reference": "the unit",
    "at_bound": "on a bound",
    "one_sided": "interval cut by the range",
    "unidentified": "not identified",
}
#: A sentence tells of changes of size by at least this factor, and of no more than so many.
_NOTABLE, _CHANGES = 1.4, 3
#: Bands must be this factor apart to show a change, since dozens of pairs of them are compared.
_APART = 1.15


def rounded(value: float, digits: int = 2) -> str:
    """To so many significant digits."""
    value = float(f"{value:.{digits}g}")
    return f"{value:,.0f}" if 10**digits <= abs(value) * 10 and abs(value) < 1e10 else f"{value:.{digits}g}"


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def may_be_zero(entry: Mapping[str, Any]) -> bool:
    """Whether the limit that an estimate reaches is zero, which no wider range would move."""
    low, high = entry["range"]
    reaches = entry["status"] in ("at_bound", "one_sided")
    return reaches and low == 0 and entry.get("high", 2 * entry["estimate"]) < high


def caution(entry: Mapping[str, Any]) -> str:
    return "may be 0" if may_be_zero(entry) else _STATUS[entry["status"]]


def quoted(entry: Mapping[str, Any], factor: float = 1) -> tuple[str, str]:
    """An estimate and its interval, with the digits that the interval's width warrants."""
    value, digits = entry["estimate"], 3
    if "low" not in entry or entry.get("status") == "reference":
        return rounded(value * factor, digits), ""
    if value and (width := entry["high"] - entry["low"]) > 0:
        digits = min(max(math.ceil(math.log10(abs(value) / width) + 1.5), 2), 4)
    value, low, high = (rounded(entry[key] * factor, digits) for key in ("estimate", "low", "high"))
    return value, f"{low} to {high}"


def time_unit(result: Result) -> str:
    return "2N generations" if result["ancestral_size"] else "generations"


def _after_a_number(result: Result) -> str:
    return "\N{MULTIPLICATION SIGN} " * bool(result["ancestral_size"]) + time_unit(result)


def years(result: Result) -> float | None:
    """In a unit of the result's times, if that is known."""
    return None if result["ancestral_size"] else result["generation_time"]


def _ago(result: Result, *times: float) -> str:
    def span(factor: float) -> str:
        return " to ".join(rounded(time * factor) for time in times)

    in_years = f" ({span(factor)} years)" if (factor := years(result)) else ""
    return f"{span(1)} {_after_a_number(result)}{in_years} ago"


def turning_points(size: np.ndarray, low: np.ndarray, high: np.ndarray, factor: float) -> list[int]:
    """Successive peaks and troughs that differ by `factor`, and whose bands do not overlap."""

    def rises(a: int, b: int) -> bool:
        return size[b] > factor * size[a] and low[b] > _APART * high[a]

    turns: list[int] = []
    for i in range(len(size)):
        if not turns:
            # The surest of the sizes so far, which a wide band at the start must not hide.
            starts = [j for j in range(i) if rises(j, i) or rises(i, j)]
            turns = [min(starts, key=lambda j: high[j] / low[j]), i] if starts else []
            continue
        last, rising = turns[-1], size[turns[-1]] > size[turns[-2]]
        if low[i] > low[last] if rising else high[i] < high[last]:
            turns[-1] = i
        elif rises(i, last) if rising else rises(last, i):
            turns.append(i)
    return turns


def _curve_words(result: Result, name: str, subject: str = "") -> str:
    curve, seen = result["history"][name], ~np.array(result["history"][name]["silent"])
    subject = subject or "the effective size" + (f" of {name}" if name != "all" else "")
    if not seen.any():
        return f"the data does not determine {subject} at any time"
    subject += ", relative to the oldest," if result["ancestral_size"] else ""
    times, size, low, high = (
        np.array(curve[key])[seen][::-1] for key in ("generations", "size", "low", "high")
    )
    factor = _NOTABLE
    while len(turns := turning_points(size, low, high, factor)) > _CHANGES + 1:
        factor *= 1.1
    if not turns:
        best = int(np.argmin(high / low))
        value, interval = quoted({"estimate": size[best], "low": low[best], "high": high[best]})
        steady = f", with no clear change from {_ago(result, times[0], times[-1])}" if np.ptp(size) else ""
        return f"{subject} was about {value} (95%: {interval}){steady}"
    steps, latest = [], quoted({"estimate": size[-1], "low": low[-1], "high": high[-1]})
    for a, b in itertools.pairwise(turns):
        # A change is dated where it is half done.
        done = np.log(size[a : b + 1] / size[a]) / np.log(size[b] / size[a])
        past = a + int(np.flatnonzero(done < 0.5)[-1])
        when = _ago(result, math.sqrt(times[past] * times[past + 1]))
        steps.append(f"{'rose' if size[b] > size[a] else 'fell'} to {rounded(size[b])} around {when}")
    return (
        f"{subject} was about {rounded(size[turns[0]])}, then {listed(steps)}. At the most recent time "
        f"resolved, {_ago(result, times[-1])}, it was {latest[0]} (95%: {latest[1]})"
    )


def migrants(result: Result, flow: Mapping[str, Any]) -> dict[str, float]:
    """2Nm as an estimate. Where the rate has an interval, it is carried over at the fitted size."""
    entry = {"estimate": flow["2Nm"]}
    if "scenario" in result:
        rate = result["parameters"][
            "m_2_to_1" if flow["into"] == next(iter(result["history"])) else "m_1_to_2"
        ]
        entry |= {end: flow["2Nm"] * rate[end] / rate["estimate"] for end in ("low", "high")}
    return entry


def _flow_words(result: Result) -> list[str]:
    parts = []
    for flow in result["gene_flow"]:
        if "share" in flow:
            amount = f"a pulse of {rounded(100 * flow['share'])}%"
        else:
            value, interval = quoted(migrants(result, flow))
            amount = f"2Nm = {value}" + (f" ({interval})" if interval else "")
        parts.append(f"{amount} from {flow['from']} into {flow['into']}")
    return [f"Gene flow, forward in time: {listed(parts)}."] if parts else []


def _scenario_words(result: Result) -> list[str]:
    chosen, parameters, pair = result["scenario"], result["parameters"], listed(result["history"])
    if chosen == "one-population":
        sizes = _curve_words(result, next(iter(result["history"])), "its effective size")
        first = f"{pair} cannot be told from a single population; {sizes}."
    else:
        split = parameters["T_split"]
        then = {"isolation": "with no sign of gene flow since", "migration": "and have exchanged genes since"}
        if switch := parameters.get("T_contact") or parameters.get("T_isolation"):
            when = _ago(result, switch["estimate"])
            then["secondary-contact"] = f"and came back into contact about {when}"
            then["ancient-migration"] = f"and exchanged genes until about {when}"
        if chosen == "migration" and any(
            row["kept"] and row["name"] in ("secondary-contact", "ancient-migration")
            for row in result["scenarios"]
        ):
            then[chosen] = "and exchanged genes for some or all of the time since"
        value, interval = quoted(split)
        when = f"{value} {_after_a_number(result)} ago (95%: {interval})"
        if factor := years(result):
            when += ", or {} years ({})".format(*quoted(split, factor))
        if split["status"] == "unidentified":
            when = f"at a time that the data leaves open, at least {_ago(result, split['low'])}"
        first = f"{pair} split {when}, {then[chosen]}."
    others = [row for row in result["scenarios"] if row["name"] != chosen]
    kept, out = (
        [SCENARIO_WORDS[row["name"]] for row in others if row["kept"] == flag] for flag in (True, False)
    )
    ranking = [f"The data rules out {listed(out)}."] if out else []
    if kept:
        ranking.append(
            f"It cannot tell {SCENARIO_WORDS[chosen]}, which is shown, from {' or '.join(kept)}"
            + ("." if chosen == "one-population" else "; the split's interval covers them all.")
        )
    return [first, " ".join(ranking), *_flow_words(result)]


def answer(result: Result) -> Sequence[str]:
    """What the fit found, the main sentence first."""
    if "scenario" in result:
        return _scenario_words(result)
    lead = "" if result["model"] == "auto" else f"under the model {result['model']}, "
    sentences = [_curve_words(result, name) for name in result["history"]]
    if splits := [
        f"{listed(one['into'])} split {_ago(result, one['time'])}" for one in result.get("splits", ())
    ]:
        sentences = ["; ".join(splits)]
    if sentences[1:] and not lead:
        sentences.insert(0, f"the sizes of {listed(result['history'])} were fitted one population at a time")
    if not sentences:
        sentences = [listed(f"{name} is {quoted(one)[0]}" for name, one in result["parameters"].items())]
    sentences[0] = lead + sentences[0]
    return [f"{text[0].upper()}{text[1:]}." for text in sentences] + (_flow_words(result) if lead else [])


def estimate_lines(parameters: Mapping[str, Any]) -> list[str]:
    width, lines = max(map(len, parameters), default=0), []
    for name, entry in parameters.items():
        value, interval = quoted(entry)
        cells = [
            f"{name:{width}}",
            f"{value:>9}",
            entry["unit"],
            interval and f"(95%: {interval})",
            caution(entry),
        ]
        lines.append("  ".join(filter(None, cells)))
    return lines


def summary_lines(result: Result) -> list[str]:
    lines = [*answer(result), *estimate_lines(result["parameters"])]
    if "verdict" in result:
        lines.append(result["verdict"]["text"])
    elif "anneal" in result:
        accuracy, run = result["accuracy"], result["anneal"]["runs"][result["anneal"]["selected"]]
        lines.append(
            f"Discriminator accuracy: {accuracy['overall']:.2f}; {accuracy['held_out']:.2f} on unseen blocks."
            f" A perfect fit gets 0.5. The simulations' summary statistics lie {run['distance']:.2f} standard"
            " deviations from the data's."
        )
    return lines
