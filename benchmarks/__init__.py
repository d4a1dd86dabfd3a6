"""Speed and accuracy against other solvers. `python -m benchmarks --help` lists the parts."""
