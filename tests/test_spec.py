"""Specs as people write them, and the limits on what a spec may ask of the parser."""

import pytest

from popgen import PopgenError
from popgen.fit_spec import FitSpec
from popgen.spec import load_spec, parse_yaml

BASE = "model: const\nsimulate: {}\n"


def written(tmp_path, text, name="spec.yaml"):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_scalars_mean_what_the_user_meant():
    found = parse_yaml("{a: 1e-8, NO: no, b: 1_000, c: 010, d: 2020-01-01, e: true, f: 1:30}", name="x")
    assert found == {"a": 1e-8, "NO": "no", "b": 1000, "c": "010", "d": "2020-01-01", "e": True, "f": "1:30"}


def test_paths_follow_the_file_that_states_them(tmp_path):
    vcf, mask = written(tmp_path, "", "base/a.vcf"), written(tmp_path, "", "mask.bed")
    written(tmp_path, "model: im\ndata: {vcf: a.vcf, haplotypes: {NO: 4, 1: 6}}\nS: 20\n", "base/base.yaml")
    path = written(tmp_path, "extends: base/base.yaml\ndata: {callable: mask.bed}\n")
    spec = load_spec(FitSpec, path, {"anneal.runs": 3, "S": None}, seed=7)
    assert (spec.data.vcf, spec.data.callable, spec.data.haplotypes) == ([vcf], mask, {"NO": 4, "1": 6})
    assert (spec.anneal.runs, spec.S, spec.seed) == (3, 36, 7)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"data.haplotypes": {"B": 2, "A": "All"}}, [("B", 2), ("A", "all")]),
        ({"data": {"haplotypes": {"C": 8}}}, [("C", 8)]),
        ({"data.haplotypes.A": 8}, [("A", 8), ("B", 6)]),
    ],
)
def test_populations_keep_the_order_last_written(tmp_path, change, expected):
    path = written(tmp_path, "model: im\nlabel:\ndata: {vcf: spec.yaml, haplotypes: {A: 4, B: 6}}")
    assert list(load_spec(FitSpec, path, change).data.haplotypes.items()) == expected


def test_a_study_may_stand_under_data():
    assert load_spec(FitSpec, {"model": "im", "data": {"simulate": {"N1": 5}}}).simulate == {"N1": 5}


BOMB = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}1]\n" for i in range(12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "infer: [Ne\nS: 20", r"line \d.*not valid YAML"),
        (BASE + "anneal: {iteratons: 3}", "anneal: unknown key `iteratons`. Did you mean `iterations`"),
        (BASE + "S: 20\nS: 30", "line 4.*`S` is given twice"),
        (BASE + "S: 5000", "S: expected less than or equal to 256"),
        (BASE + "method: gan", "method: expected 'match' or 'anneal', found 'gan'"),
        (BASE + "infer: [Ne]\nfixed: {Ne: 5}", "`Ne` is both"),
        (BASE + "fixed: {mut: .inf}", "fixed.mut"),
        ("model: const\ndata: {vcf: nowhere.vcf}", "data.vcf.0: there is no file .*nowhere.vcf"),
        ("model: const\ndata: {vcf: spec.yaml, haplotypes: {A: 9000}}", "limit of 4,096"),
        (BASE + "fixed: {mut:3e-9}", "mut:3e-9: has no value"),
        (BASE + "fixed: {Ne: 10,000}", "no comma in a number"),
        (BASE + "mutation_rate:", "unknown key"),
        ("model: const\ndata: {vcf: spec.yaml, callable:mask.bed}", "unknown key `callable:mask.bed`"),
        ("model: const\ndata: {vcf: spec.yaml, haplotypes: {A:40}}", "`A:40` needs a whole number"),
        ("model: const\ndata: {vcf: spec.yaml, haplotypes: 40}", "a count for each population"),
        ("model: const", "either `data` or `simulate`"),
        ("model: imm\nsimulate: {}", "neither in the catalogue"),
        ("- 1", "key: value"),
        ("extends: spec.yaml", "extends"),
        ("model: !!python/object/apply:os.getcwd []", "not valid YAML"),
        pytest.param("a: " + "[" * 100_000, "nested deeper", id="deep"),
        pytest.param("a: &a [*a]", "nested deeper", id="cycle"),
        pytest.param(BOMB, "100,000 values", id="aliases"),
        pytest.param("# " + "x" * 2_000_000, "larger than the limit", id="large"),
    ],
)
def test_a_slip_names_the_file_the_place_and_the_cause(tmp_path, text, message):
    with pytest.raises(PopgenError, match=f"spec.yaml.*{message}"):
        load_spec(FitSpec, written(tmp_path, text))
