"""Solve support vector machines, prove the answers, and check anyone's derivation or solver."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `duality --help` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
