"""Each catalogue model against a second construction, written straight in msprime from the paper."""

import math

import msprime
import numpy as np
import pytest
import scipy.linalg

from popgen import PopgenError
from popgen.fit_spec import CATALOGUE
from popgen.sim_models import ImpossibleHistory, parse_expression, read_model


def const(v):
    return msprime.Demography.isolated_model([v["Ne"]])


def exp(v):
    today = v["N2"] * math.exp(v["growth"] * v["T2"])
    history = msprime.Demography.isolated_model([today], growth_rate=[v["growth"]])
    history.add_population_parameters_change(v["T2"], initial_size=v["N2"], growth_rate=0)
    history.add_population_parameters_change(v["T1"], initial_size=v["N1"])
    return history


def pulsed(sizes, time, mig):
    history = msprime.Demography.isolated_model(sizes)
    history.add_mass_migration(time, source=int(mig > 0), dest=int(mig <= 0), proportion=abs(mig))
    return history


def merged(history, time, size):
    history.add_mass_migration(time, source=1, dest=0, proportion=1)
    history.add_population_parameters_change(time, initial_size=size, population=0)
    return history


def im(v):
    return merged(pulsed([v["N1"], v["N2"]], v["T_split"] / 2, v["mig"]), v["T_split"], v["N_anc"])


def ooa2(v):
    history = pulsed([v["N3"], v["N2"]], v["T2"], v["mig"])
    history.add_population_parameters_change(v["T2"], initial_size=v["N1"], population=1)
    return merged(history, v["T1"], v["N_anc"])


def post(v):
    history = merged(pulsed([v["N3"], v["N2"]], v["T2"] / 2, v["mig"]), v["T2"], v["N1"])
    history.add_population_parameters_change(v["T1"], initial_size=v["N_anc"], population=0)
    return history


@pytest.fixture(autouse=True)
def exact_exponential(monkeypatch):
    """msprime's own series is good to only four digits beside an inactive population."""
    monkeypatch.setattr("msprime.demography._matrix_exponential", scipy.linalg.expm)


def assert_same_coalescence(model, values, other):
    """Equal chances that two lineages have met, by every time and from every pair of populations."""
    ours, times = msprime.Demography.from_demes(model.graph(values)), np.linspace(0, 25_000, 60)
    for i, j in zip(*np.triu_indices(len(model.samples)), strict=True):
        curves = []
        for history, names in ((ours, model.samples), (other, [p.name for p in other.populations])):
            lineages = {names[i]: 2} if i == j else {names[i]: 1, names[j]: 1}
            curves.append(
                history.debug().coalescence_rate_trajectory(times, lineages, double_step_validation=False)[1]
            )
        np.testing.assert_allclose(*curves, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("second", [const, exp, im, ooa2, post])
@pytest.mark.parametrize("seed", [1, 2])
def test_catalogue_against_msprime(second, seed):
    model, rng = read_model(CATALOGUE / f"{second.__name__}.yaml"), np.random.default_rng(seed)
    values = {name: float(p.from_unit(rng.uniform(0.1, 0.6))) for name, p in model.parameters.items()}
    values["mig"] = 0.15 * (-1) ** seed
    assert_same_coalescence(model, values, second(values))


def test_ooa3_against_stdpopsim():
    import stdpopsim

    model = read_model(CATALOGUE / "ooa3.yaml")
    published = stdpopsim.get_species("HomSap").get_demographic_model("OutOfAfrica_3G09").model
    assert_same_coalescence(model, model.defaults(), published)


def test_expressions_agree_with_python():
    rng, values = np.random.default_rng(0), {"a": 1.7, "N_1": 0.3}

    def draw(depth):
        """A random expression and its value."""
        if not depth:
            return [*values.items(), ("2e-1", 0.2), ("3", 3.0)][rng.integers(4)]
        (s, x), (t, y) = draw(depth - 1), draw(rng.integers(depth))
        return [
            (f"({s} + {t})", x + y),
            (f"({s} - {t})", x - y),
            (f"({s} * -{t})", x * -y),
            (f"({s} / (1 + abs({t})))", x / (1 + abs(y))),
            (f"max({s}, {t})", max(x, y)),
            (f"exp(min({s}, 1))", math.exp(min(x, 1))),
            (f"log(sqrt(1 + ({s}) ** 2))", math.log(math.sqrt(1 + x**2))),
        ][rng.integers(7)]

    for _ in range(300):
        text, value = draw(4)
        assert parse_expression(text, values)[0](values) == pytest.approx(value)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "a.real",
        "[a]",
        "a if a else 1",
        "b",
        "exp(1, 2)",
        "2 ^ 3",
        "'x'",
        "1 +",
        "-" * 900 + "1",
        "1+" * 900 + "1",
        "9" * 400,
    ],
    ids=lambda text: text[:20],
)
def test_expressions_are_only_arithmetic(text):
    with pytest.raises(ValueError):
        parse_expression(text, ["a"])


def model_file(tmp_path, demes, parameters="{N: {range: [1, 9]}}"):
    (tmp_path / "mine.yaml").write_text(f"parameters: {parameters}\ngraph: {{demes: {demes}}}\n")
    return tmp_path / "mine.yaml"


@pytest.mark.parametrize(
    ("demes", "message"),
    [
        ("[{name: A, epochs: [{start_size: M}]}]", r"epochs\.0\.start_size: `M` is not a parameter"),
        ("[{name: A, epochs: [{start_size: 5}]}]", "never uses `N`"),
        ("[{name: A, epochs: [{start_size: -N}]}]", "start_size"),
        ("[{name: A, epochs: [{start_size: N ** 9 ** 9 ** 9}]}]", "range"),
        ("[{name: A, epochs: [{start_size: N, selfing_rate: 0.5}]}]", "selfing"),
        (
            "[{name: A, epochs: [{start_size: N}]}, {name: B, epochs: [{start_size: N}]}]",
            "no common ancestor",
        ),
        pytest.param(f"[{'{name: A, epochs: [{start_size: N}]},' * 33}]", "limit of 32 demes", id="demes"),
    ],
)
def test_a_slip_in_a_model_file_is_named(tmp_path, demes, message):
    with pytest.raises(PopgenError, match=rf"mine\.yaml.*{message}"):
        read_model(model_file(tmp_path, demes))


def test_epochs_out_of_order_are_no_history(tmp_path):
    model = read_model(
        model_file(
            tmp_path,
            "[{name: A, epochs: [{start_size: 9, end_time: 6}, {end_time: N}, {end_time: 0}]}]",
        )
    )
    assert len(model.graph({"N": 6})["A"].epochs) == 2
    with pytest.raises(ImpossibleHistory):
        model.graph({"N": 7})


def test_parameters_take_the_units_of_what_they_stand_for(tmp_path):
    (tmp_path / "years.yaml").write_text("""
parameters:
  N: {range: [1e3, 1e5]}
  T: {range: [10, 1000]}
  before: {range: [10, 1000]}
  share: {range: [0.1, 0.9]}
graph:
  time_units: years
  generation_time: 5
  demes:
    - name: a
      epochs: [{start_size: N, end_time: T + before}, {start_size: share * N, end_time: T}, {end_time: 0}]
""")
    parameters = read_model(tmp_path / "years.yaml").parameters
    assert [parameters[name].unit for name in ("N", "T", "before", "share")] == [
        "individuals",
        "years",
        "years",
        "",
    ]
