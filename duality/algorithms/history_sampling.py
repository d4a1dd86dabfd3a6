"""Which entries of a long history a table shows."""

import numpy as np

from formulations.arrays import Array

MAX_TABLE_ROWS = 12


def sample_history_indices(length: int) -> Array:
    """All indices of a short history; else the first, the last, and a geometric series between."""
    if length <= MAX_TABLE_ROWS:
        return np.arange(length)
    return np.unique(np.rint(np.geomspace(1, length, MAX_TABLE_ROWS)).astype(int)) - 1
