"""Checks over generated instances, the shrinking of counterexamples, and the built-in families."""

import lazy_loader

# The names in __init__.pyi load on first use, since they need CVXPY.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
