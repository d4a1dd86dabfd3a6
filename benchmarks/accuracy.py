"""The stress sweep of docs/accuracy.md: `python -m benchmarks.accuracy`.

Exit status 1 means a bound was violated or a verdict was wrong.
"""

import argparse
import json
import logging
import math
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.stress import PROBLEM_COUNT, generate_model
from benchmarks.trials import Trial

STAGES = ("solve", "certify", "verify", "peers")


def run_trial(number: int, stages=STAGES, seed: int = 0) -> dict:
    """The `TrialLog` of problem `number`, and the duration of each stage in seconds."""
    start = time.perf_counter()
    trial = Trial(generate_model(number, seed))
    seconds = {"optimum": time.perf_counter() - start}
    for stage in stages if trial.is_proven else ():
        start = time.perf_counter()
        try:
            getattr(trial, f"check_{stage}")()
        except Exception as error:
            trial.log.record(stage, "crashed", repr(error), is_fault=True)
        seconds[stage] = time.perf_counter() - start
    return {"number": number, "seconds": seconds, **vars(trial.log)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", default=range(PROBLEM_COUNT))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--record", type=Path, help="append to this file, and skip its problems")
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="start no problem after this"
    )
    options = parser.parse_args()
    logging.getLogger("duality").setLevel(logging.ERROR)
    record_path, deadline = options.record, time.monotonic() + options.seconds
    lines = record_path.read_text().splitlines() if record_path and record_path.exists() else []
    results = {result["number"]: result for result in map(json.loads, lines)}
    for number in options.numbers:
        if number not in results and time.monotonic() < deadline:
            results[number] = result = run_trial(number, options.stages, options.seed)
            for category in ("faults", "misses"):
                for text in result[category]:
                    print(f"{category} {number}: {text}", flush=True)
            if record_path:
                with record_path.open("a") as file:
                    print(json.dumps(result), file=file)
    counts = sum((Counter(result["counts"]) for result in results.values()), Counter())
    print(f"{len(results)} problems")
    for outcome, count in sorted(counts.items()):
        print(f"{count:6} {outcome}")
    for stage in ("optimum", *options.stages):
        slowest, number = max(
            (result["seconds"].get(stage, 0), result["number"]) for result in results.values()
        )
        print(f"slowest {stage}: {slowest:.1f} s (problem {number})")
    return any(result["faults"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
