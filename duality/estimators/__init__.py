"""Estimators with scikit-learn's interface, each a thin wrapper over a formulation."""

import lazy_loader

# The names in __init__.pyi load lazily, since they import scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
