"""Methods that find an optimum. None is trusted: `duality.bounds` verifies every result."""
