import gzip
import re

import numpy as np
import pytest
from saved_tables import WAYS

from popgen.errors import PopgenError
from popgen.genome_maps import read_maps
from popgen.spec import BUNDLED

#: The header, and what each column holds.
FORMATS = {
    "HapMap": ("Chromosome Position(bp) Rate(cM/Mb) Map(cM)", "chr pos rate cM"),
    "HapMap, no header": ("", "chr pos rate cM"),
    "HapMap, rates only": ("Chromosome Position(bp) Rate(cM/Mb)", "chr pos rate"),
    "Eagle": ("chr position COMBINED_rate(cM/Mb) Genetic_Map(cM)", "n pos rate cM"),
    "PLINK": ("", "n dot cM pos"),
    "PLINK, numbered markers": ("", "n i cM pos"),
    "SHAPEIT4": ("pos chr cM", "pos n cM"),
    "SHAPEIT4, no header": ("", "pos n cM"),
    "three columns": ("", "n pos cM"),
    "SHAPEIT2": ("pposition rrate gposition", "pos rate cM"),
    "IMPUTE": ("position COMBINED_rate(cM/Mb) Genetic_Map(cM)", "pos rate cM"),
    "IMPUTE, no header": ("", "pos rate cM"),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_format_however_saved(tmp_path, way):
    rng = np.random.default_rng(list(way.encode()))
    pos, rate = np.cumsum(rng.integers(1, 9_000_000, 20)), rng.gamma(4, 0.25, 20).round(4)
    distance = np.r_[0, np.cumsum(rate[:-1] * np.diff(pos))] / 1e6
    values = {"pos": pos, "rate": rate, "cM": distance, "i": range(20)}
    values |= {"chr": ["chr7"] * 20, "n": [7] * 20, "dot": ["."] * 20}
    for name, (header, columns) in FORMATS.items():
        rows = [[values[column][i] for column in columns.split()] for i in rng.permutation(20)]
        (tmp_path / "map").write_bytes(WAYS[way]([header.split()] * bool(header) + rows))
        ((key, (positions, morgans)),) = read_maps([tmp_path / "map"]).contigs.items()
        assert (key == "7") == (not columns.startswith("pos rate")), name
        assert positions.tolist() == pos.tolist(), name
        np.testing.assert_allclose(morgans, distance / 100, err_msg=name)


def test_several_contigs_and_files(tmp_path):
    texts = [
        "1 a 0 100\n2 b 0 100\n1 c 1 2000000\n2 d 30 2000000\n",
        "pos cM\n1 0\n9000 1\n",
        "pos cM\n1 0\n9000 2\n",
    ]
    paths = [tmp_path / str(i) for i in range(3)]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    assert [morgans[-1] for _, morgans in read_maps(paths).contigs.values()] == [0.01, 0.3, 0.01, 0.02]
    paths[1].write_text("chr pos cM\nchr2 1 0\nchr2 9000 1\n")
    with pytest.raises(PopgenError, match="contig 2 already has a different map"):
        read_maps(paths)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pos chr cM\n1 1 0.2\n9000 1 0.1\n", "line 3: the genetic distance falls"),
        ("1 a 0 100\n1 b 0 200\n", "no genetic distances"),
        ("pos chr cM\n1 1 0\n2 1 1.5\n", "Positions must be in bases"),
        ("pos chr cM\n1 1 0\n9 1 NA\n", "line 3: expected a number"),
        ("chr pos height\n1 1 0\n1 5 1\n", "expected columns for the position and for cM"),
        ("1 a 0 100\n1 b 0.01 1000000\n", "Is it in Morgans"),
        ("chr snp gpos bp\n1 a 0 100\n1 b 0.01 1000000\n", "Is it in Morgans"),
        ("1 a 0 1\n1 b 0.2 1000001\n", "0.2 cM/Mb if it is in cM. Is it in Morgans, which gives 20"),
        ("1 a 0 1\n1 b 3.5 1000001\n", "Is it in Morgans, which gives 350"),
        ("c1 1 0 0\nc1 9000000 20 30\nc1 20000000 45 70\n", "column 3 and column 4 .* either could be"),
        ("c1 0 1000 1.5\nc1 1000 2000 2.5\nc1 2000 3000 40\n", "either could be"),
        ("chr pos male_cM female_cM\n1 1 0 0\n1 9000000 20 30\n", "male_cM, female_cM. Give it a header"),
        ("chr pos male_cM/Mb female_cM/Mb\n1 1 1 2\n1 9000 2 3\n", "male_cM/Mb.*female_cM/Mb"),
        ("chr position bp cM\n1 1 1 0\n1 9 9000000 9\n", "position.*bp"),
        ("seq\tsite\trho\n1\t1\t0\n1\t9000000\t90\n", "found seq, site, rho"),
        ("chr pos seqbin stdrate\nchr1 5000 1 0.4\nchr1 15000 1 2.1\n", "found chr, pos, seqbin, stdrate"),
        ("chr start end cM\n1 0 9000 1\n1 9000 18000 2\n", "for the start and for cM/Mb"),
        ("chr start end cM/Mb\n1 0 9000 1\n1 9000 18 2\n", "line 3: expected an end after"),
        ("chr pos cM/Mb\n1 0 -1\n1 9000 2\n", "line 2: expected a rate of 0 or more"),
        ("chr pos cM\n1 1 NA\n1 9000 0.1\n1 18000 0.2\n", "line 2: expected a number"),
        ("chr pos cM\n1 1 0\n1 60000 75\n", "Positions must be in bases"),
        ("1 2\n3 4\n", "not a HapMap, PLINK or SHAPEIT map"),
    ],
)
def test_refusals(tmp_path, text, message):
    (tmp_path / "map").write_text(text)
    with pytest.raises(PopgenError, match=message):
        read_maps([tmp_path / "map"])


def read(tmp_path, text):
    (tmp_path / "map").write_text(text)
    return read_maps([tmp_path / "map"])


@pytest.mark.parametrize(
    ("text", "positions", "cm"),
    [
        (
            "# deCODE, 2019\nChr Begin End cMperMb cM\nchr1 1000 3000 5 0.01\nchr1 3000 4000 20 0.03\n",
            [1000, 3000, 4000],
            [0, 0.01, 0.03],
        ),
        (
            "chr snp pos cM\nchr1 rs1 1000 NA\nchr1 rs2 3000 0.02\nchr1 rs3 4000 0.01\n",
            [1000, 3000, 4000],
            [0, 0.02, 0.03],
        ),
        (
            "chr start end cM/Mb\n1 0 1000 10\n1 2000 3000 30\n",
            [0, 1000, 2000, 3000],
            [0, 0.01, 0.03, 0.06],
        ),
        ("chr marker Morgans pos\n1 a 0 1\n1 b 0.2 1000001\n", [1, 1000001], [0, 20]),
        ("chr marker cM pos\n1 a 0 1\n1 b 0.2 1000001\n", [1, 1000001], [0, 0.2]),
        ("1 a 0 50000000\n1 b 1 51000000\n", [50_000_000, 51_000_000], [0, 1]),
        ("1 1000 5 0\n1 3000 0 0.01\n", [1000, 3000], [0, 0.01]),
    ],
)
def test_units_and_intervals(tmp_path, text, positions, cm):
    at, morgans = read(tmp_path, text).contigs["1"]
    assert at.tolist() == positions
    np.testing.assert_allclose(100 * morgans, cm)


def test_the_summary_names_columns_and_contigs(tmp_path):
    maps = read(tmp_path, "chr bp cM\n1 1 0\n1 9000 1\nLG2 1 0\nLG2 9000 1\n")
    summary = maps.summary(["chr1", "chr2"])
    assert re.search("chr.* as contig, .*bp.* as position, .*cM.* as cM", summary.pop("columns"))
    assert summary == {"unused_contigs": "lg2", "contigs_without_a_map": "chr2"}


def test_hapmap_without_its_header(shared, tmp_path):
    (path,) = shared.glob("hapmap_grch37/*chr22*")
    bare = read(tmp_path, gzip.decompress(path.read_bytes()).decode().partition("\n")[2])
    np.testing.assert_array_equal(bare.contigs["22"], read_maps([path]).contigs["22"])


def test_the_bundled_map_is_part_of_hapmap(shared):
    positions, morgans = read_maps([BUNDLED / "data" / "example" / "chr20.map.txt.gz"]).contigs["20"]
    whole = read_maps(shared.glob("hapmap_grch37/*chr20*")).contigs["20"]
    assert positions[0] < 1e6 and positions[-1] > 4e6
    np.testing.assert_allclose(morgans, np.interp(positions, *whole))


@pytest.mark.parametrize("contigs", [["chr1", "chr2"], ["1", "2"]])
def test_contigs_under_an_unknown_heading_are_not_merged(tmp_path, contigs):
    rows = [f"{contig} {position} 1\n" for contig in contigs for position in (1, 500, 900)]
    (path := tmp_path / "a.map").write_text("chm pos cM/Mb\n" + "".join(rows))
    with pytest.raises(PopgenError, match=r"`chm` holds .* head it `chr`"):
        read_maps([path])
    path.write_text("chm pos cM/Mb\n" + "".join(rows[:3]))
    assert len(read_maps([path]).contigs) == 1
