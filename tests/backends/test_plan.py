"""How long windows are broken into stages."""

from collections import Counter

import pytest

from jaxpool._backends.plan import MOST_TAPS, DisjointParts, plan
from jaxpool._geometry.spans import Sliding


def reads(stages):
    """How often the first window reads each cell, at stride 1."""
    found = Counter([0])
    for stage in stages:
        if isinstance(stage, DisjointParts):
            taps = sum(map(reads, stage.parts), Counter())
        else:
            (span,) = stage.spans
            assert span.window <= MOST_TAPS
            taps = Counter(tap * span.dilation - span.low for tap in range(span.window))
        found = Counter(cell + tap for cell in found.elements() for tap in taps.elements())
    return found


@pytest.mark.parametrize("purpose", ["sum", "moments", "extreme"])
def test_stages_read_every_cell_of_a_window_and_a_sum_reads_each_once(purpose):
    for window in range(2, 700):
        found = reads(plan([Sliding(0, 1000, 1001 - window, window)], (1000,), purpose))
        assert sorted(found) == list(range(window))
        assert purpose == "extreme" or found.total() == window
