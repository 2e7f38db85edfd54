"""Spectra in each program's format."""

import numpy as np
import pytest

from popgen.errors import PopgenError
from popgen.genome_spec import GenomeData
from popgen.genome_spectrum import read_spectrum

JOINT = np.array([[1e6, 900, 300, 40, 9], [800, 200, 90, 50, 20], [100, 70, 60, 80, 500]])
NEUTRAL = np.array([1e6, *(840 / np.arange(1, 8)), 0])


def line(values):
    return " ".join(map(str, np.ravel(values))) + "\n"


def table(values, rows, columns):
    head = "".join(f"\td{columns}_{i}" for i in range(values.shape[1]))
    return f"1 observations\n{head}\n" + "".join(f"d{rows}_{i}\t{line(row)}" for i, row in enumerate(values))


@pytest.fixture
def read(tmp_path):
    def read(text, name="s.txt", encoding="utf-8", **keys):
        (tmp_path / name).write_text(text, encoding)
        return read_spectrum(GenomeData(spectrum=tmp_path / name, **keys))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "has_length"),
    [
        ('# made by hand\n3 5 unfolded "a" "b"\n' + line(JOINT) + line([0] * 15), False),
        ('5 3 unfolded "B" "A"\r\n\r\n' + line(JOINT.T), False),
        ("3 5\n" + line(JOINT), False),
        (line(JOINT), True),
        (table(JOINT.T, 1, 0), True),
        (table(JOINT, 0, 1), True),
        ("1 observations. No. of demes and sample sizes are on next line\n2\t2 4\n" + line(JOINT), True),
    ],
)
def test_every_format_gives_the_same_joint_spectrum(read, text, has_length, encoding):
    found = read(text, encoding=encoding, haplotypes={"a": 2, "b": 4})
    assert found.populations == {"a": 2, "b": 4}
    np.testing.assert_array_equal(found.counts, JOINT)
    assert found.sequence_length == (JOINT.sum() if has_length else None)
    assert not found.folded and not found.masked.any() and found.replicates.shape == (0, 3, 5)


def test_projection_keeps_the_neutral_shape_folded_or_not(read):
    assert read(line(NEUTRAL), haplotypes={"a": 4}).counts[1:4] == pytest.approx([840, 420, 280])
    half = [1e6, 960, 560, 448, 210]
    for text in (line(half + [0] * 4), "9 folded\n" + line(half + [0] * 4) + line([1] + [0] * 4 + [1] * 4)):
        found = read(text, haplotypes={"a": 4})
        assert found.folded and not found.masked.any()
        assert found.counts[1:] == pytest.approx([1120, 420, 0, 0])
    assert read(line(half), haplotypes={"a": 8}).counts.tolist() == half + [0] * 4


def test_a_population_that_is_not_named_is_summed_out(read):
    found = read('3 5 unfolded "a" "b c"\n' + line(JOINT), haplotypes={"b c": "all"})
    np.testing.assert_array_equal(found.counts, JOINT.sum(0))


@pytest.mark.parametrize("size", [8, 4])
def test_masked_singletons_stay_masked(read, size):
    found = read("9 unfolded\n" + line(NEUTRAL) + "1 1 0 0 0 0 0 0 1", haplotypes={"a": size})
    assert np.flatnonzero(found.masked).tolist() == [1]
    assert found.counts[1:3] == pytest.approx([0, 420])


def test_replicates_and_parts(read, tmp_path):
    assert read(line(NEUTRAL) * 3).replicates.shape == (2, 9)
    (boot := tmp_path / "boot.sfs").write_text(line(NEUTRAL + 1) * 4)
    np.testing.assert_array_equal(read(line(NEUTRAL), bootstraps=[boot]).replicates, [NEUTRAL + 1] * 4)
    parts = read("99900 50 30 15 5\n99900 60 20 15 5\n500 1 1 0 0\n")
    assert parts.sequence_length == 200_502 and not len(parts.replicates)


def test_the_monomorphic_cell_of_snps_alone_is_no_length(read):
    found = read("1 observation\nd0_0 d0_1 d0_2 d0_3 d0_4\n2400 3200 1000 0 0\n", "x_MAFpop0.obs")
    assert found.folded and found.sequence_length is None and found.populations == {"pop1": 4}


@pytest.mark.parametrize(
    ("text", "haplotypes", "cause"),
    [
        ("", {}, "not a spectrum"),
        (line(JOINT), {}, "several populations"),
        (line(JOINT), {"a": 4, "b": 4}, "does not explain its 15 numbers"),
        (line(NEUTRAL), {"a": 10}, "has 8 haplotypes"),
        (line(NEUTRAL[:6]), {}, "half of a folded"),
        (line(NEUTRAL / NEUTRAL.sum()), {}, "not proportions"),
        ("-0.1 -5.2 -6.0", {}, "logarithms"),
        ("9 unfolded\n1 2 3", {}, "need 9 numbers"),
        ("3 unfolded\n1 x 3", {}, "only numbers"),
        ("2001 2001 unfolded\n1 2 3", {}, "2,000,000 cells"),
        ('3 5 unfolded "a" "b"\n' + line(JOINT), {"a": 2, "c": 4}, "holds a, b"),
    ],
)
def test_bad_input_names_its_cause(read, text, haplotypes, cause):
    with pytest.raises(PopgenError, match=cause):
        read(text, haplotypes=haplotypes)
