"""`popgen fit calls.vcf.gz --mut 3e-9`: files and flags that stand for a spec."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from .errors import PopgenError, some
from .fit_spec import FitSpec
from .spec import SpecSource
from .storage import plain

SAVED_SPEC = "spec.yaml"
#: The key of the spec that each flag sets.
FLAGS = {
    "--mut": "fixed.mut",
    "--panel": "data.panel",
    "--callable": "data.callable",
    "--sequence-length": "data.sequence_length",
    "--generation-time": "generation_time",
}
_SPEC = re.compile(r"\.(ya?ml|json)$", re.IGNORECASE)
_SPECTRUM = re.compile(r"\.(s?fs|obs)(\.gz)?$", re.IGNORECASE)
_GENOTYPES = re.compile(r"\.(g?vcf|bcf|h5|hdf5|b?gz)$", re.IGNORECASE)


class Shorthand(dict):
    """A spec that has no file yet."""


def spec_of(files: Sequence[Path], has_flags: bool) -> SpecSource:
    """A spec's file, or a spec of these data files. Names decide; an unusual one is a spectrum's if it comes
    with flags, and a spec's otherwise."""
    name = files[0].name
    if len(files) > 1:
        if odd := [str(file) for file in files if _SPEC.search(file.name) or _SPECTRUM.search(file.name)]:
            raise PopgenError(f"{some(odd)}: a spec or a spectrum stands alone; only VCFs may be several")
    elif _SPEC.search(name):
        return files[0]
    elif _SPECTRUM.search(name) or not _GENOTYPES.search(name):
        return Shorthand(data={"spectrum": files[0]}) if has_flags or _SPECTRUM.search(name) else files[0]
    return Shorthand(data={"vcf": list(files)})


def in_flags(message: str) -> str:
    """A message about a spec, for one who typed flags."""
    message = message.removeprefix("spec: ")
    message = re.sub(r"`fixed: \{mut: (\S+)\}`", r"`--mut \1`", message)
    for flag, key in FLAGS.items():
        section, _, name = key.rpartition(".")
        message = re.sub(rf"`(?:{section}\.)?{name}(?::( \S+))?`", rf"`{flag}\1`", message)
        message = re.sub(rf"^{key}\b[^ :]*", flag, message)
    if re.search(r"`(?!--)[\w.]+[:`]", message):
        message += "\nKeys that have no flag are set as in `--set 'data.haplotypes={north: 20}'`."
    return message


def spec_text(spec: FitSpec) -> str:
    """What was given, with whole paths, so that the file may be moved."""
    given: Mapping[str, Any] = plain(spec.model_dump(exclude_unset=True, exclude={"model"}), path=str)
    model = Path(spec.model).stem if spec.model_is_catalogued else str(spec.model)
    return yaml.safe_dump({"model": model, **given}, sort_keys=False, allow_unicode=True)
