"""Subgradient descent, transduction, kernel approximation, regularisation paths, SMO traces."""
