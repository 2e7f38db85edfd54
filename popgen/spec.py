"""YAML specs, resolved once into typed objects."""

import difflib
import os
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pydantic
import yaml

from .errors import PopgenError
from .provenance import Watch

MAX_YAML_BYTES = 1_000_000
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 100_000
MAX_EXTENDS = 10

_PACKAGE = Path(__file__).parent
#: Holds specs/ and data/: the checkout, or the copy that a wheel carries.
BUNDLED = _PACKAGE.parent if (_PACKAGE.parent / "specs" / "models").is_dir() else _PACKAGE / "bundled"

SpecSource = str | Path | Mapping[str, Any]


class Written(str):
    """Text from a YAML file. It remembers the file's folder, against which it resolves if it is a path."""

    folder = Path()


class _Loader(yaml.SafeLoader):
    """Reads scalars as YAML 1.2 does (`1e-8` is a number, `NO` is text) and refuses repeated keys."""

    folder = Path()

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"`{key.value}` is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_written(self, node: yaml.ScalarNode) -> Written:
        text = Written(node.value)
        text.folder = self.folder
        return text


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+|\.inf)",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_written)


def parse_yaml(text: str | bytes, *, name: str, folder: Path = Path()) -> Any:
    """Parse YAML as plain data, within the limits on size and nesting. `name` opens any error."""
    if len(text) > MAX_YAML_BYTES:
        raise PopgenError(f"{name}: larger than the limit of {MAX_YAML_BYTES:,} bytes; is it YAML?")
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                raise PopgenError(f"{name}: nested deeper than the limit of {MAX_YAML_DEPTH} levels")
        loader = _Loader(text)
        loader.folder = folder
        document = loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        start = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
        raise PopgenError(f"{name}{line}: not valid YAML: {error.problem}{start}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise PopgenError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None
    # Aliases can make a short file stand for an endless document.
    level, count = [document], 0
    for _ in range(MAX_YAML_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        count += sum(map(len, containers))
        if count > MAX_YAML_VALUES:
            raise PopgenError(f"{name}: holds more than the limit of {MAX_YAML_VALUES:,} values")
        level = [v for item in containers for v in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise PopgenError(f"{name}: nested deeper than the limit of {MAX_YAML_DEPTH} levels")
    return document


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping that a YAML file holds."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise PopgenError(f"{path}: {error.strerror}") from None
    document = parse_yaml(text, name=str(path), folder=path.parent)
    if not isinstance(document, dict):
        raise PopgenError(f"{path}: expected lines of the form `key: value`")
    return document


def user_path(value: str | Path) -> Path:
    """A path as a user typed it: `~` is their home."""
    return Path(os.path.expanduser(value))  # pathlib's raises on a name such as `~old.vcf`


def locate(value: str | Path) -> Path:
    """A path from a spec, taken relative to the file in which it was written."""
    return (getattr(value, "folder", Path()) / user_path(value)).absolute()


def _existing_file(value: Any) -> Path:
    if not isinstance(value, str | Path):
        raise ValueError(f"expected the path of a file, found {value!r}")
    path = locate(value)
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def listed(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


InputFile = Annotated[Path, pydantic.BeforeValidator(_existing_file)]
Names = Annotated[list[str], pydantic.BeforeValidator(listed)]
InputFiles = Annotated[list[InputFile], pydantic.BeforeValidator(listed)]


class Section(pydantic.BaseModel):
    """A mapping in a spec. Unknown keys are errors, and a known one that is null takes its default."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        allowed = [entry.alias or name for name, entry in cls.model_fields.items()]
        for key in given:
            if key not in allowed:
                near = difflib.get_close_matches(str(key), allowed, n=1)
                hint = f" Did you mean `{near[0]}`?" if near else ""
                raise ValueError(f"unknown key `{key}`.{hint} Allowed: {', '.join(allowed)}")
        return {key: value for key, value in given.items() if value is not None}


@dataclass
class Origin:
    """Where a spec came from. It plays no part in whether two specs are equal."""

    inputs: Watch = field(compare=False)
    """The files that the spec names, watched since before any was read."""
    spec_files: list[Path] = field(default_factory=list, compare=False)
    """The spec's own file, and those that it extends."""


class RunSpec(Section):
    """The keys that every experiment has."""

    seed: int = pydantic.Field(1, ge=0, lt=2**63)
    """Every random stream of the run derives from it."""
    label: str = ""
    """A line for the top of the report, such as what the data is or that the schedule is reduced."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where networks run. `auto` takes an NVIDIA GPU if there is one; `gpu` takes any, or fails."""

    _origin: Origin

    def model_post_init(self, _context: Any) -> None:
        self._origin = Origin(Watch(input_files(self)))

    @property
    def origin(self) -> Origin:
        return self._origin


S = TypeVar("S", bound=Section)


def validate(kind: type[S], document: Any, *, name: str) -> S:
    """Turn plain data into a typed section, or raise the first mistake with its place."""
    try:
        return kind.model_validate(document)
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
        place = ".".join(map(str, error["loc"]))
        if error["type"] == "value_error":
            cause = str(error["ctx"]["error"])
        elif error["type"] == "missing":
            cause = "this key is required"
        elif error["input"] is None:
            cause = "has no value. Write `key: value`, with a space after the colon and no comma in a number"
        elif error["type"] in ("model_type", "dict_type"):
            cause = f"expected `key: value` pairs, found {error['input']!r:.80}"
        else:
            cause = f"{error['msg'].replace('Input should be', 'expected')}, found {error['input']!r:.80}"
        raise PopgenError(": ".join(filter(None, [name, place, cause]))) from None


class _Step(dict):
    """One step of a dotted key."""


def _merged(base: Any, changes: Any) -> Any:
    """`changes` laid over `base`: mappings merge key by key, and null removes a key that `base` has."""
    if not isinstance(changes, Mapping):
        return changes
    merged = dict(base) if isinstance(base, Mapping) else {}
    for key, value in changes.items():
        if value is None and merged.get(key) is not None:
            del merged[key]
        elif key == "haplotypes" and not isinstance(value, _Step):
            # The order of populations has a meaning, which a merge would lose.
            merged[key] = value
        else:
            merged[key] = _merged(merged.get(key), value)
    return merged


def _extends_chain(source: SpecSource) -> tuple[list[dict[str, Any]], list[Path]]:
    """A spec's layers, the base first, and the files that hold them."""
    files = [] if isinstance(source, Mapping) else [user_path(source)]
    layers = [dict(source) if isinstance(source, Mapping) else read_yaml(files[0])]
    while (parent := layers[0].pop("extends", None)) is not None:
        if len(layers) > MAX_EXTENDS or not isinstance(parent, str | Path):
            raise PopgenError(f"{source}: extends: expected a file, in a chain of {MAX_EXTENDS} at most")
        files.append(locate(parent))
        layers.insert(0, read_yaml(files[-1]))
    return layers, files


def read_spec(source: SpecSource, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A spec as plain data, with its `extends` chain and the dotted `overrides` applied."""
    return _flattened(_extends_chain(source)[0], overrides)


def _flattened(layers: list[dict[str, Any]], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    for dotted, value in (overrides or {}).items():
        for key in reversed(dotted.split(".", MAX_YAML_DEPTH)):
            value = _Step({key: value})
        layers.append(value)
    document: dict[str, Any] = {}
    for layer in layers:
        document = _merged(document, layer)
    return document


def load_spec(
    kind: type[S], source: SpecSource, overrides: Mapping[str, Any] | None = None, seed: int | None = None
) -> S:
    """Resolve a spec file, or a mapping with the same keys, into `kind`."""
    changes = dict(overrides or {}) | ({} if seed is None else {"seed": seed})
    name = "spec" if isinstance(source, Mapping) else str(source)
    layers, files = _extends_chain(source)
    spec = validate(kind, _flattened(layers, changes), name=name)
    if isinstance(spec, RunSpec):
        spec.origin.spec_files = [path.absolute() for path in files]
    return spec


def input_files(value: Any) -> Iterator[Path]:
    """Every file that a resolved spec, or a part of one as plain data, names."""
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Section):
        for _, item in value:
            yield from input_files(item)
    elif isinstance(value, dict):
        yield from input_files(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from input_files(item)
