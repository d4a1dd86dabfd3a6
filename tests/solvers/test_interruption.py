"""A compiled solver stops when its caller is interrupted."""

import threading

import pytest

from duality.solvers.interruption import run_interruptibly


def test_interrupt_cancels_the_solver_and_propagates():
    cancellation, events = threading.Event(), []

    def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_interruptibly(
            lambda: events.append(cancellation.wait(60)),
            cancellation.set,
            raise_interrupt,
            lambda: events.append("cleaned up"),
        )
    assert events == [True, "cleaned up"]
