"""Model files: named parameters, and a demes graph whose numbers are arithmetic on them.

Expressions are parsed and walked, never executed.
"""

import ast
import keyword
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import demes
import numpy as np
from pydantic import Field, model_validator

from .errors import PopgenError
from .genome_spec import MAX_POPULATIONS
from .spec import Names, Section, read_yaml, validate

MAX_CHARACTERS = 1000
MAX_DEPTH = 50

Expression = Callable[[Mapping[str, float]], float]

_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
#: Each function with its number of arguments.
FUNCTIONS: dict[str, tuple[Callable[..., float], int]] = {
    "exp": (math.exp, 1),
    "log": (math.log, 1),
    "sqrt": (math.sqrt, 1),
    "abs": (abs, 1),
    "min": (min, 2),
    "max": (max, 2),
}


def parse_expression(text: str, names: Collection[str]) -> tuple[Expression, set[str]]:
    """A function of the parameter values, and the names it reads. Raises ValueError with the cause."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"an expression is longer than the limit of {MAX_CHARACTERS:,} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(
            f"`{text:.60}` is not arithmetic (inside [] or {{}}, quote one with a comma)"
        ) from None
    used = set()

    def build(node: ast.expr, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise ValueError(f"an expression is nested deeper than the limit of {MAX_DEPTH} levels")
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e308:
                return lambda _: float(value)
            case ast.Name(id=name):
                if name not in names:
                    raise ValueError(f"`{name}` is not a parameter. Parameters: {', '.join(names)}")
                used.add(name)
                return lambda values: values[name]
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                function, operands = _OPERATORS[type(sign)], [left, right]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                function, operands = _OPERATORS[type(sign)], [operand]
            case ast.Call(ast.Name(id=name), operands, []) if name in FUNCTIONS:
                function, count = FUNCTIONS[name]
                if len(operands) != count:
                    raise ValueError(f"`{text:.60}`: {name} takes {count} argument{'s' if count > 1 else ''}")
            case _:
                raise ValueError(
                    f"`{text:.60}`: only numbers, parameters, + - * / ** and {', '.join(FUNCTIONS)} "
                    "are allowed"
                )
        parts = [build(part, depth + 1) for part in operands]
        return lambda values: function(*[part(values) for part in parts])

    return build(tree, 0), used


MAX_DEMES = 32
MAX_EVENTS = 500

Values = Mapping[str, float]
Status = Literal["estimated", "one_sided", "at_bound", "unidentified", "reference"]

#: The keys of a demes graph that hold numbers, and their units. None stands for the graph's unit of time.
_NUMERIC_KEYS = {
    **dict.fromkeys(("start_time", "end_time", "time"), None),
    **dict.fromkeys(("start_size", "end_size"), "individuals"),
    **dict.fromkeys(("proportions", "selfing_rate", "cloning_rate"), "share of individuals"),
    "rate": "per generation",
    "generation_time": "",
}
_POWERS = {"linear": 1, "sqrt": 0.5, "square": 2}


class ImpossibleHistory(PopgenError):
    """Parameter values that give no history that can be simulated, such as epochs out of order."""


class Parameter(Section):
    """A named number with the range that a fit may search."""

    range: tuple[float, float]
    default: float | None = None
    unit: str = ""
    scale: Literal["linear", "log", "sqrt", "square"] = "linear"
    fixed: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        low, high = self.range
        if not low < high:
            raise ValueError(f"range: expected [low, high] with low below high, found [{low:g}, {high:g}]")
        if (self.scale == "log" and low <= 0) or (self.scale != "linear" and low < 0):
            raise ValueError(f"range: a parameter on the {self.scale} scale cannot start at {low:g}")
        return self

    def from_unit(self, unit: Any) -> Any:
        """Values at these positions between 0 and 1 of the range, on the parameter's scale."""
        low, high = self.range
        if self.scale == "log":
            value = low * (high / low) ** unit
        else:
            power = _POWERS[self.scale]
            value = (low**power + unit * (high**power - low**power)) ** (1 / power)
        return np.minimum(np.maximum(value, low), high)

    def to_unit(self, value: float) -> float:
        """The inverse of `from_unit`."""
        low, high, at = (
            math.log(x) if self.scale == "log" else x ** _POWERS[self.scale] for x in (*self.range, value)
        )
        return (at - low) / (high - low)

    @property
    def usual(self) -> float:
        """The default, or the middle of the range."""
        return float(self.from_unit(0.5)) if self.default is None else self.default


_RATE = "per base per generation"
#: Parameters of the genome, which every model has.
GENOME_PARAMETERS = {
    "mut": Parameter(range=(1e-9, 1e-7), default=1.25e-8, unit=_RATE, scale="log", fixed=True),
    "reco": Parameter(range=(1e-9, 1e-7), default=1.25e-8, unit=_RATE, scale="log"),
    "mut_spread": Parameter(range=(0, 1), default=0, unit="sd of log rate", scale="square", fixed=True),
    "reco_spread": Parameter(range=(0, 2), default=0, unit="sd of log rate", scale="square", fixed=True),
    "hotspots": Parameter(
        range=(1, 20), default=1, unit="times the rate between them", scale="log", fixed=True
    ),
    "gene_conversion": Parameter(range=(0, 4e-7), default=0, unit=_RATE, scale="sqrt", fixed=True),
    "genotype_error": Parameter(range=(0, 0.2), default=0, unit="share of heterozygotes", fixed=True),
    "doubleton_loss": Parameter(range=(0, 0.6), default=0, unit="share of doubletons", fixed=True),
    "singleton_loss": Parameter(range=(0, 0.9), default=0, unit="share of singletons", fixed=True),
    "singleton_error": Parameter(
        range=(-0.85, 0.85), default=0, unit="false (+) or lost (-) share", fixed=True
    ),
}
RECOMBINATION_PARAMETERS = ("reco", "reco_spread", "hotspots", "gene_conversion")
_INBREEDING = Parameter(range=(0, 0.95), default=0, unit="F", fixed=True)


def inbreeding_names(populations: int) -> list[str]:
    """Of each sampled population's inbreeding coefficient, which every model has too."""
    return ["inbreeding"] if populations == 1 else [f"inbreeding_{p + 1}" for p in range(populations)]


def is_of_history(name: str) -> bool:
    """Whether this is a parameter of the history, and not one that every model has."""
    return name not in GENOME_PARAMETERS and not re.fullmatch(r"inbreeding(_\d+)?", name)


class _ModelFile(Section):
    format: Literal["popgen-model/1"] = "popgen-model/1"
    description: str = ""
    samples: Names = Field([], max_length=MAX_POPULATIONS)
    parameters: dict[str, Parameter] = {}
    graph: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """A family of demographic histories."""

    name: str
    description: str
    #: The sampled demes, in the order of the data's populations.
    samples: tuple[str, ...]
    parameters: dict[str, Parameter]
    #: The demes document, with a function of the parameters in place of each expression.
    template: dict[str, Any]
    #: Whether the file gives a mutation rate of its own.
    states_mut: bool = False
    #: The graph's unit for each parameter that stands in it as a term, whatever the file calls that unit.
    roles: dict[str, str] = field(default_factory=dict)

    def defaults(self) -> dict[str, float]:
        return {name: parameter.usual for name, parameter in self.parameters.items()}

    def ancestral_size(self) -> str | None:
        """The parameter that is the size of the root's oldest epoch, if one is."""
        defaults = self.defaults()

        def size(values: Values) -> float:
            return _evaluated(self.template["demes"][0], values).get("epochs", [{}])[0].get("start_size", 0)

        return next(
            (
                name
                for name, value in defaults.items()
                if size(defaults | {name: 2 * value}) == 2 * value == 2 * size(defaults) > 0
            ),
            None,
        )

    def graph(self, values: Values) -> demes.Graph:
        """The history, in generations, at these parameter values."""
        try:
            document = _evaluated(self.template, values)
            # At the edge of a range a pulse may carry nobody and an epoch may last no time.
            document["pulses"] = [p for p in document.get("pulses", ()) if any(p.get("proportions", [1]))]
            for deme in document.get("demes", ()):
                ends = [epoch.get("end_time") for epoch in deme.get("epochs", ())]
                for index in range(len(ends) - 1, 0, -1):
                    if ends[index] is not None and ends[index] == ends[index - 1]:
                        del deme["epochs"][index]
            graph = demes.Graph.fromdict({"time_units": "generations"} | document)
        except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
            causes = [str(part).strip("\"'") for part in (error, error.__cause__) if part]
            raise ImpossibleHistory(f"model {self.name}: graph: {': '.join(causes)}") from None
        return graph if graph.time_units == "generations" else graph.in_generations()


def _evaluated(node: Any, values: Values) -> Any:
    if isinstance(node, dict):
        return {key: _evaluated(item, values) for key, item in node.items()}
    if isinstance(node, list):
        return [_evaluated(item, values) for item in node]
    return node(values) if callable(node) else node


def _parsed(node: Any, place: str, key: str, names: list[str], used: set[str], terms: dict[str, str]) -> Any:
    """`used` gathers the parameters that are read; `terms` those that are added as they are, with their
    key."""
    if isinstance(node, dict):
        return {str(k): _parsed(item, f"{place}.{k}", k, names, used, terms) for k, item in node.items()}
    if isinstance(node, list):
        return [_parsed(item, f"{place}.{i}", key, names, used, terms) for i, item in enumerate(node)]
    if not isinstance(node, str):
        return node
    if key not in _NUMERIC_KEYS:
        return str(node)
    if node == "Infinity":
        return math.inf
    try:
        expression, read = parse_expression(node, names)
    except ValueError as error:
        raise PopgenError(f"{place}: {error}") from None
    used |= read
    outer = re.sub(r"\(.*\)", "()", node)
    terms |= {term.strip(): key for term in re.split("[-+]", outer) if term.strip() in read}
    return expression


def read_model(path: Path, ranges: Mapping[str, tuple[float, float]] | None = None) -> Model:
    """Read and check a model file. `ranges` replace those of the parameters that they name."""
    file = validate(_ModelFile, read_yaml(path), name=str(path))
    parameters = file.parameters | {k: p for k, p in GENOME_PARAMETERS.items() if k not in file.parameters}
    used: set[str] = set()
    terms: dict[str, str] = {}
    template = _parsed(file.graph, f"{path}: graph", "", list(parameters), used, terms)
    time_unit = str(template.get("time_units", "generations"))
    roles = {name: time_unit if (unit := _NUMERIC_KEYS[key]) is None else unit for name, key in terms.items()}
    for name, role in roles.items():
        parameters[name] = parameters[name].model_copy(update={"unit": parameters[name].unit or role})
    for name in parameters:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise PopgenError(f"{path}: parameters: `{name}` cannot be a name; use letters, digits and _")
        if name not in used and name not in GENOME_PARAMETERS:
            raise PopgenError(f"{path}: parameters: the graph never uses `{name}`")
    lists = [template.get(key) for key in ("demes", "pulses", "migrations")]
    if not isinstance(lists[0], list) or not all(isinstance(deme, dict) for deme in lists[0]):
        raise PopgenError(f"{path}: graph.demes: expected a list of demes, each with a name and epochs")
    if len(lists[0]) > MAX_DEMES:
        raise PopgenError(f"{path}: graph: more than the limit of {MAX_DEMES} demes")
    lists += [deme.get("epochs") for deme in lists[0]]
    if sum(len(items) for items in lists[1:] if isinstance(items, list)) > MAX_EVENTS:
        raise PopgenError(f"{path}: graph: more than the limit of {MAX_EVENTS} epochs, pulses and migrations")

    draft = Model(path.stem, file.description, (), parameters, template)
    try:
        graph = draft.graph(draft.defaults())
    except ImpossibleHistory as error:
        raise PopgenError(f"{path}: at the parameters' defaults, {error}") from None
    samples = tuple(file.samples or [deme.name for deme in graph.demes if deme.end_time == 0])
    _check_graph(path, graph, samples)
    parameters |= {name: _INBREEDING for name in inbreeding_names(len(samples)) if name not in parameters}
    for name, bounds in (ranges or {}).items():
        if name not in parameters:
            raise PopgenError(f"ranges: `{name}` is not a parameter of {path.stem}: {', '.join(parameters)}")
        parameters[name] = validate(
            Parameter, parameters[name].model_dump() | {"range": bounds}, name=f"ranges.{name}"
        )
    states_mut = "mut" in file.parameters and file.parameters["mut"].default is not None
    return Model(path.stem, file.description, samples, parameters, template, states_mut, roles)


def _check_graph(path: Path, graph: demes.Graph, samples: tuple[str, ...]) -> None:
    names = [deme.name for deme in graph.demes]
    if not set(samples) <= set(names) or not 0 < len(set(samples)) == len(samples) <= MAX_POPULATIONS:
        raise PopgenError(
            f"{path}: samples: expected 1 to {MAX_POPULATIONS} different demes of the graph "
            f"({', '.join(names)}), found {', '.join(samples) or 'none'}"
        )
    for deme in graph.demes:
        for epoch in deme.epochs:
            if epoch.size_function == "linear" or epoch.selfing_rate or epoch.cloning_rate:
                raise PopgenError(
                    f"{path}: deme {deme.name}: neither engine simulates linear growth, selfing or cloning"
                )
    roots = [deme.name for deme in graph.demes if not deme.ancestors]
    if len(roots) > 1 and not any(m.start_time == math.inf and m.rate > 0 for m in graph.migrations):
        raise PopgenError(f"{path}: {' and '.join(roots)} have no common ancestor and exchange no migrants")


@dataclass(frozen=True)
class Space:
    """The parameters that a fit infers, and the values of the others."""

    free: dict[str, Parameter]
    fixed: dict[str, float]

    def values(self, unit: np.ndarray) -> dict[str, float]:
        """Every parameter's value at a point of the unit cube of the free ones."""
        free = {name: float(p.from_unit(u)) for (name, p), u in zip(self.free.items(), unit, strict=True)}
        return free | self.fixed


@dataclass(frozen=True)
class Estimate:
    """What a fit says of one parameter. docs/fit.md explains each status."""

    parameter: Parameter
    value: float
    status: Status
    #: At 95%, if the method gives one.
    interval: tuple[float, float] | None = None

    def in_units(self, size: float, unit: str) -> "Estimate":
        """Counted in units of this `size`."""
        low, high = self.parameter.range
        parameter = self.parameter.model_copy(update={"unit": unit, "range": (low / size, high / size)})
        interval = self.interval and (self.interval[0] / size, self.interval[1] / size)
        return Estimate(parameter, self.value / size, self.status, interval)

    def written(self) -> dict[str, Any]:
        """Its entry in `result.json`."""
        ends = dict(zip(("low", "high"), self.interval or (), strict=False))
        unit, searched = self.parameter.unit, self.parameter.range
        return {"estimate": self.value, **ends, "status": self.status, "unit": unit, "range": searched}
