"""Sequential minimal optimisation on the standard form."""
