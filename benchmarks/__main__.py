"""python -m benchmarks [--data DIR] [--only TEXT] [PART ...]: Markdown tables of speed."""

import argparse
import os
import sys
from statistics import geometric_mean

# These variables force an old, slow OpenBLAS kernel, and are read on import.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)

from benchmarks import breadth, commands, speed  # noqa: E402
from benchmarks.data import MissingDataError  # noqa: E402

PARTS = speed.PARTS | commands.PARTS | breadth.PARTS  # name: (header, problems, measure)
SUMMARISED_PARTS = ("tuned", "held-out", "small")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument(
        "--data", help="a directory of LIBSVM files; without it, only generated data"
    )
    parser.add_argument("--only", default="", help="run the problems whose name contains this text")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    speed.warm_up_jit()
    for name in options.parts or PARTS:
        header, problems, measure = PARTS[name]
        print(f"\n### {name}\n\n| {header} |\n|{'---|' * len(header.split('|'))}")
        ratios = []
        for label, problem in problems.items():
            if options.only not in label:
                continue
            try:
                *cells, ratio = measure(problem, options.data)
            except MissingDataError as error:
                print(f"skipped {label}: --data has no file {error}", file=sys.stderr)
                continue
            ratios.append(ratio)
            print(f"| {' | '.join([label, *cells])} | {float(f'{ratio:.3g}'):,g} |", flush=True)
        if name in SUMMARISED_PARTS and ratios:
            print(f"\nGeometric mean {geometric_mean(ratios):.2f}, minimum {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
