"""The seed of one call of a solver."""

import inspect
import pickle
import random
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np


def bind_seed(solver: Callable[..., object], seed: int | None) -> Callable[..., object]:
    """`solver` with `seed` as the value of its parameter `seed`, if it has one that is unbound."""
    if seed is None or (isinstance(solver, partial) and "seed" in solver.keywords):
        return solver
    try:
        parameters = inspect.signature(solver, annotation_format=Format.STRING).parameters
    except ValueError:  # A compiled function may have no signature.
        return solver
    return partial(solver, seed=seed) if "seed" in parameters else solver


@contextmanager
def seed_global_generators(seed: int | None) -> Iterator[Callable[[], bool]]:
    """Seed `random` and `numpy.random` for the block, and restore their states after it.

    It yields a function that tells whether the block has drawn from either so far.
    """
    if seed is None:
        yield lambda: False
        return

    def serialise_states() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))

    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    random.seed(seed)
    np.random.seed(seed)
    seeded_states = serialise_states()
    try:
        yield lambda: serialise_states() != seeded_states
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
