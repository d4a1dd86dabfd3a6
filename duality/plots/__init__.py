"""Matplotlib figures and the HTML report. `duality.views` exports the public ones."""
