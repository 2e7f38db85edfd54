import numpy as np
import pytest
from saved_tables import WAYS
from vcf_files import names, prepare, snps_of, write_vcf

from popgen.errors import PopgenError

ROWS = [["s10", "NO"], ["s2", "NO"], ["s1", "NA"], ["s3", "NO"], ["other", "far"]]


@pytest.fixture
def run(tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", ["1 1 A C 1|1 0|1 0|0 1|0"], ["s3", "s1", "s10", "s2"])

    def run(panel, **haplotypes):
        (tmp_path / "panel.txt").write_bytes(panel if isinstance(panel, bytes) else WAYS["tabs"](panel))
        return prepare(tmp_path, vcf, panel=tmp_path / "panel.txt", haplotypes=haplotypes)

    return run


@pytest.mark.parametrize("way", WAYS)
def test_panels_however_saved_and_ordered(run, way):
    rng = np.random.default_rng(list(way.encode()))
    for header in ([], [["Sample ID", "Population"]], [["who", "where"]]):
        rows = header + rng.permutation(ROWS).tolist()
        for table in (rows, [row[::-1] for row in rows], [[cell.upper() for cell in row] for row in rows]):
            if " " in str(header[0][0] if header else "") and way in ("spaces", "aligned", "track"):
                table = table[1:]
            genome = run(WAYS[way](table), NO=4, NA="all")
            assert genome.samples == ["s2", "s3", "s1"]
            assert (genome.populations, snps_of(genome)) == ({"NO": 4, "NA": 2}, {("1", 1): "101101"})


def test_the_column_that_holds_the_populations_is_used(run):
    rows = [["sample", "pop", "super_pop"], ["s1", "CEU", "EUR"], ["s2", "GBR", "EUR"]]
    assert run(rows, EUR="all").samples == ["s1", "s2"]
    assert run(rows, GBR="all").samples == ["s2"]


def coded(*header):
    """Two columns that hold the same labels, and group the samples differently."""
    return [list(header), ["s1", 1, 1], ["s2", 2, 1], ["s3", 1, 2], ["s10", 2, 2]]


def test_a_heading_decides_between_columns_with_the_same_labels(run):
    for header in (["Sample", "Sex", "Pop"], ["Sample", "cluster", "population"]):
        genome = run(coded(*header), **{"1": "all", "2": "all"})
        assert genome.samples == ["s1", "s2", "s3", "s10"]
        assert genome.summary["columns"] == {"panel": f"Sample as sample, {header[2]} as population"}


def test_columns_that_agree_are_no_rivals(run):
    assert run([["s1", "s1", "A", "A"], ["s2", "s2", "B", "B"]], A=2).samples == ["s1"]


def test_a_column_of_sexes_needs_no_heading(run):
    assert run([["s1", "n", "M"], ["s2", "n", "F"]]).populations == {"n": 4}
    assert run([["s1", "female", "n"], ["s2", "Male", "n"]]).populations == {"n": 4}
    assert run([["s1", "n", "M"], ["s2", "n", "F"]], M="all").samples == ["s1"]


def test_unused_samples_are_named(run):
    genome = run([["s1", "north"], ["s2", "north"], ["s3", "nroth"]], north=2)
    assert genome.summary["unused_samples"] == {
        "beyond the count of north": "s1",
        "not in the panel": "s10",
        "of population nroth": "s3",
    }
    assert "not list s10" in genome.notes[0] and "s3 in nroth, which went unused. Is north" in genome.notes[1]
    assert not run([["s1", "pop1"], ["s2", "pop1"], ["s3", "pop2"], ["s10", "CHS"]], pop1="all").notes


def test_the_list_of_unused_samples_is_short(tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", ["1 1 A C" + " 0|1" * 2000], names(2000))
    (tmp_path / "panel").write_text("".join(f"{name} p{i // 20}\n" for i, name in enumerate(names(2000))))
    genome = prepare(tmp_path, vcf, panel=tmp_path / "panel", haplotypes={"p0": 4})
    assert len(str(genome.summary["unused_samples"])) < 1500


def test_slips_in_a_label_lose_no_sample(run):
    assert run([["s1", "YRI"], ["s2", "yri"], ["s3", "YRI."]], YRI="all").populations == {"YRI": 6}


def test_defaults_and_absent_samples(run):
    assert run([["s1", "A"], ["s2", "A"], ["other", "far"]]).populations == {"A": 4}
    both = run([["s3", "west"], ["s1", "east"], ["s2", "west"], ["s10", "east"], ["s4", "east"]])
    assert list(both.populations.items()) == [("west", 4), ("east", 4)] and "lack s4" in both.notes[0]
    assert "lack s0" in run([["s0", "NO"], *ROWS], NO=6).notes[0]


@pytest.mark.parametrize(
    ("rows", "haplotypes", "message"),
    [
        (ROWS, {"YRI": 2}, "no population YRI. Those with genotypes are NA, NO"),
        (ROWS, {"far": 2}, "no sample of population far"),
        (ROWS, {"NO": 8}, "too few haplotypes in NO: 8 are needed, and its 3 samples give 6"),
        ([*ROWS, ["s4", "NO"]], {"NO": 8}, "the genotypes lack s4"),
        ([*ROWS[1:], ["s4", "NO"]], {"NO": "all"}, r"the genotypes lack s4.*`NO: \d`"),
        ([*ROWS, ["s2", "NA"]], {"NO": 2}, "line 6: sample s2 is in two populations"),
        ([*ROWS[1:], ["s10", ""]], {"NO": 2}, "line 5: sample s10 has no population"),
        ([*ROWS[1:], ["s10", "#N/A"]], {"NO": 2}, "line 5: the population is #N/A, a spreadsheet's error"),
        ([*ROWS[1:], ["#REF!", "NO"]], {"NO": 2}, "line 5: the sample is #REF!, a spreadsheet's error"),
        (coded("Sample", "Sex", "Site"), {"1": 2, "2": 2}, r"could be Sex \(1, 2\) or Site \(1, 2\). Head"),
        (coded("Sample", "group", "cluster"), {"1": 2}, "could be group .* or cluster"),
        (coded()[1:], {"1": 2}, "could be column 2 .* or column 3"),
        ([["id", "sex", "site"], ["s1", 1, "A"], ["s2", 2, "B"]], {"1": 2}, "only the column sex could"),
        ([["s1", "bird", "A"], ["s2", "bird", "B"]], {}, "population could be column 2 .* or column 3"),
        ([["s1", "s2", "A"], ["s2", "s1", "B"]], {"A": 2}, "sample could be column 1 .* or column 2"),
        ([["x", "NO"]], {"NO": 2}, r"none of its samples \(x\)"),
        ([["s1"], ["s2"]], {"NO": 2}, "2 or more columns"),
    ],
)
def test_refusals(run, rows, haplotypes, message):
    with pytest.raises(PopgenError, match=message):
        run(rows, **haplotypes)


def test_without_a_panel(tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", ["1 1 A C" + " 0|1" * 2049], names(2049))
    with pytest.raises(PopgenError, match=r"4,098 haplotypes, more than the limit of 4,096.*`haplotypes: "):
        prepare(tmp_path, vcf)
    with pytest.raises(PopgenError, match=r"data\.panel: needed"):
        prepare(tmp_path, vcf, haplotypes={"A": 2, "B": 2})
    assert prepare(tmp_path, vcf, haplotypes={"A": 4096}).alleles.shape == (1, 64)
