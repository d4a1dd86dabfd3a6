"""Hypotheses that explain a wrong answer, and the tests that confirm them."""
