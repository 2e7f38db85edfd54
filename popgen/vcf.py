"""The SNPs that an ALT allele holds: callers such as freebayes join nearby variants in one allele."""

import numpy as np
from numba import njit

#: The base of a change that is no SNP: an indel, a symbolic allele and the like.
NO_BASE = 0
#: An allele with more mismatches than this is taken for other sequence, such as an inversion, and not for
#: SNPs. At a diversity of 1%, a haplotype of 100 bases passes it once in a million.
MAX_SNPS = 8
#: The same beside an indel. It is lower because a second indel also shows as a run of mismatches.
MAX_SNPS_BY_INDEL = 2

UPPER = np.frombuffer(bytes(range(256)).upper(), np.uint8)
# Digits are the alleles of simulators and of some PLINK exports.
IS_BASE = np.isin(UPPER, np.frombuffer(b"ACGT0123456789", np.uint8))


@njit(cache=True)
def _gap(ref: np.ndarray, alt: np.ndarray) -> int:
    """The number of bases ahead of the one gap that leaves the fewest mismatches; the leftmost of equals."""
    shared = min(len(ref), len(alt))
    gap = mismatches = fewest = 0
    for i in range(shared):
        mismatches += int(UPPER[ref[i]] != UPPER[alt[i]])
        mismatches -= int(UPPER[ref[i - shared]] != UPPER[alt[i - shared]])
        if mismatches < fewest:
            gap, fewest = i + 1, mismatches
    return gap


@njit(cache=True)
def split_allele(ref: np.ndarray, alt: np.ndarray, changes: np.ndarray) -> int:
    """Write the allele's changes into `changes` as rows of (offset within REF, base), and count them.

    They are at least one, and at most `MAX_SNPS` or REF's length. An indel lies on the base ahead of it.
    """
    shared, indel = min(len(ref), len(alt)), len(ref) != len(alt)
    gap = _gap(ref, alt) if indel else shared
    anchor = max(gap - 1, 0) if indel else -1
    count = 0
    for i in range(shared):
        offset = i if i < gap else i + len(ref) - shared
        old, new = UPPER[ref[offset]], UPPER[alt[i if i < gap else i - shared]]
        if old == new or offset == anchor:
            continue
        if count == (MAX_SNPS_BY_INDEL if indel else MAX_SNPS) or not (IS_BASE[old] and IS_BASE[new]):
            count = anchor = 0
            break
        changes[count, 0], changes[count, 1] = offset, new
        count += 1
    if indel or not count:
        changes[count, 0], changes[count, 1] = max(anchor, 0), NO_BASE
        count += 1
    return count
