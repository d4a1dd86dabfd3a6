"""Solvers for an exact cone program: float proposals, and their repair in rational arithmetic."""
