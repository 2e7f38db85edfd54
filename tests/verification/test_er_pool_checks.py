"""How often planted faults are named, and clean experiments stop. Run with -s for the figures."""

from functools import cache

import numpy as np
import pytest
from er_faults import FAULTS, KINDS, rates

SEXUAL = ("outbred", "strong selection", "few lines", "treatments", "a noisy pool")
CLONAL = ("clonal", "clonal, few lines")
MISSED_IN_CLONES = {
    "swapped": "Replicates that the same clones take over follow one path, on which a swap leaves no mark.",
    "foreign": "A pool must lie three ordinary steps from all others, and a takeover's steps are long.",
}


@cache
def measured(kind):
    found = rates(kind, [1000 * founders + seed for founders in range(1, 5) for seed in range(20)])
    print(kind, found)
    return found


def mean(kinds, name):
    return np.mean([measured(kind)[name] for kind in kinds])


@pytest.mark.parametrize("kinds", [SEXUAL, CLONAL, tuple(KINDS)])
def test_at_most_one_in_forty_clean_experiments_stops(kinds):
    assert mean(kinds, "clean") <= 1 / 40


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_named_in_sexual_populations(fault):
    assert mean(SEXUAL, fault) >= 0.95


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_named_in_clonal_populations(fault, request):
    if reason := MISSED_IN_CLONES.get(fault):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert mean(CLONAL, fault) >= 0.95
