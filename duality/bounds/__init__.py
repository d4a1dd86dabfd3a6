"""Proven bounds and KKT residuals, recomputed from the data. No solver is imported here."""
