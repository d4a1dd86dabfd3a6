"""Regression tests for any SVM solver: a function from a formulation to `certify`'s keywords."""

import lazy_loader

# The names in __init__.pyi load on first use, so that a solver's process starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
