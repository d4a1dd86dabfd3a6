"""The fraction of mechanical mutants of two correct solvers that the test kit's tiers fail.

python -m benchmarks.mutation [--solver NAME] [--mutants N] [--sample-size N] [--seed N]

A mutant is equivalent, and discarded, if it passes on every problem of a sample that shares no
generator with the kit. A limit on loop iterations stands for the timeout, so results repeat.
"""

import argparse
import ast
import random
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import track
from sklearn import datasets

import duality
from benchmarks.mutation_operators import generate_mutants
from duality.testing import cases
from duality.testing.solver_call import call_solver
from duality.testing.verdict import judge_attempt
from formulations import RBF, SVR, InputError, Linear, Polynomial, SoftMargin

# For each file in mutated_solvers: its formulation, and the least limit on its loop iterations.
SOLVERS = {"smo": (SoftMargin, 20_000), "interior_point": (SVR, 1000)}
STEP_LIMIT_FACTOR = 10  # times the iterations of the original solver on the same case
MAX_SAMPLE_STEPS = 5000  # a sampled problem on which the original needs more is dropped
REFIT_PROBABILITY, WEIGHT_PROBABILITY = 0.15, 0.25
TOL = 1e-3
SAME_ANSWER_RTOL = 1e-10  # an answer this close to the original's needs no new proof


class StepLimitExceeded(Exception):
    pass


class CountedSolver:
    """The `Solver` of a module's `source`, with a counter in each of its loops."""

    def __init__(self, source):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.For | ast.While):
                node.body.insert(0, ast.parse("count_step()").body[0])
        namespace = {"count_step": self.count_step}
        exec(compile(tree, "<mutant>", "exec"), namespace)
        self.solver, self.step_count, self.step_limit = namespace["Solver"], 0, 0

    def count_step(self):
        self.step_count += 1
        if self.step_count > self.step_limit:
            raise StepLimitExceeded

    def run_sequence(self, optima, step_limit):
        """The attempt on the last of `optima`, by a new solver object that is given each."""
        solver, self.step_count, self.step_limit = self.solver(), 0, step_limit
        return [call_solver(solver, optimum.model) for optimum in optima][-1]


class Reference(NamedTuple):
    """A case with its proven optima, and the original solver's outputs and iteration count."""

    name: str
    optima: tuple
    outputs: dict
    step_count: int


def build_reference(original, name, optima, step_limit):
    """None unless `original` passes."""
    attempt = original.run_sequence(optima, step_limit)
    if judge_attempt(optima[-1], attempt, TOL).status != "pass":
        return None
    return Reference(name, optima, attempt.outputs, original.step_count)


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_kernel(rng, X):
    gamma = draw_log_uniform(rng, 0.05, 5) / (X.var(axis=0).sum() or 1)
    polynomial = Polynomial(int(rng.integers(1, 6)), gamma / 3, rng.choice([0, 0.5, 1, 4]))
    return [Linear(), polynomial, RBF(gamma)][rng.integers(3)]


def draw_models(rng, formulation):
    """One model from scikit-learn's generators, or two that differ in one argument."""
    n, d = round(draw_log_uniform(rng, 4, 300)), round(draw_log_uniform(rng, 1, 200))
    seed = int(rng.integers(2**31))
    if formulation is SVR:
        X, y = datasets.make_regression(n, d, noise=rng.uniform(0, 80), random_state=seed)
        y = (y / y.std() + rng.normal(0, 3)) * draw_log_uniform(rng, 0.1, 100)
        arguments = {"epsilon": y.std() * rng.choice([0, 0.01, 0.1, 0.5])}
    else:
        minority_count = max(1, round(n * min(rng.uniform(0, 0.7), 0.5)))
        sizes, spread = rng.permutation([minority_count, n - minority_count]), rng.uniform(0.2, 2)
        X, y = datasets.make_blobs(sizes, d, center_box=(-spread, spread), random_state=seed)
        arguments = {}
    X = [X, X.round(), np.maximum(X, 0), X + rng.normal(0, 3, d)][rng.integers(4)]
    X = X * draw_log_uniform(rng, 0.01, 100)
    if rng.random() < WEIGHT_PROBABILITY:
        arguments["sample_weight"] = np.where(rng.random(n) < 0.1, 0, rng.lognormal(size=n))
    kernel = draw_kernel(rng, X)
    C = draw_log_uniform(rng, 0.01, 300) * y.std() / (kernel(X).diagonal().mean() or 1)
    model = formulation(X, y, C=C, kernel=kernel, **arguments)
    if rng.random() > REFIT_PROBABILITY:
        return [model]
    changes = [{"C": C / 3}, {"kernel": draw_kernel(rng, X)}, {"y": y[::-1]}, {"X": X[::-1]}]
    return [model.replace(**changes[rng.integers(len(changes))]), model]


def build_sample(original, formulation, size, seed):
    rng, sample = np.random.default_rng(seed), []
    while len(sample) < size:
        try:
            optima = tuple(map(duality.solve, draw_models(rng, formulation)))
        except InputError:  # such as a class whose weights are all 0
            continue
        if reference := build_reference(original, str(len(sample)), optima, MAX_SAMPLE_STEPS):
            sample.append(reference)
    return sample


def build_tier(original, formulation):
    """The standard tier, which starts with the basic one."""
    tier = []
    for case in cases(formulation, weights=True):
        if not case.skip_reason:
            tier.append(build_reference(original, case.name, case.optima, np.inf))
            assert tier[-1], f"the original solver fails {case.name}"
    return tier


def find_failure(source, references, min_step_limit):
    """The name of the first of `references` that the mutant fails and the reason, or None."""
    try:
        mutant = CountedSolver(source)
    except Exception as error:
        return references[0].name, repr(error)
    for name, optima, expected_outputs, step_count in references:
        attempt = mutant.run_sequence(optima, max(min_step_limit, STEP_LIMIT_FACTOR * step_count))
        if not has_same_outputs(attempt.outputs, expected_outputs):
            judgement = judge_attempt(optima[-1], attempt, TOL)
            if judgement.status == "fail":
                return name, judgement.reason
    return None


def has_same_outputs(actual, expected):
    return actual.keys() == expected.keys() and all(
        actual[name].shape == value.shape
        and np.abs(actual[name] - value).max() <= SAME_ANSWER_RTOL * np.abs(value).max()
        for name, value in expected.items()
    )


def print_summary(name, mutant_count, failures):
    """`failures` maps each mutant that is not equivalent to `find_failure` on the tier."""
    kills = [failure for failure in failures.values() if failure]
    basic_count = sum(case_name.startswith("basic") for case_name, _ in kills)
    limit_count = sum(StepLimitExceeded.__name__ in reason for _, reason in kills)
    print(f"{name}: {mutant_count} mutants, {mutant_count - len(failures)} equivalent")
    for tier, count in (("basic", basic_count), ("standard", len(kills))):
        print(f"  {tier} kills {count} of {len(failures)}: {count / max(len(failures), 1):.1%}")
    print(f"  {limit_count} of the kills are by the step limit")
    for mutant in (mutant for mutant, failure in failures.items() if not failure):
        print(f"  survives: {mutant.description}")


def prepare_solver(name, options):
    """The mutants, the sample, and the tier."""
    formulation, _ = SOLVERS[name]
    source = (Path(__file__).with_name("mutated_solvers") / f"{name}.py").read_text("utf-8")
    mutants, original = list(generate_mutants(source)), CountedSolver(source)
    random.Random(options.seed).shuffle(mutants)
    sample = build_sample(original, formulation, options.sample_size, options.seed)
    sample.sort(key=lambda reference: reference.optima[-1].model.X.size)  # Cheap kills come first.
    return mutants[: options.mutants], sample, build_tier(original, formulation)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solver", choices=SOLVERS, help="by default both")
    parser.add_argument("--mutants", type=int, help="a random subset of this size; by default all")
    parser.add_argument("--sample-size", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # Mutants divide by zero.
    for name in [options.solver] if options.solver else SOLVERS:
        mutants, sample, tier = prepare_solver(name, options)
        min_step_limit = SOLVERS[name][1]
        failures = {
            mutant: find_failure(mutant.source, tier, min_step_limit)
            for mutant in track(mutants, name, transient=True)
            if find_failure(mutant.source, sample, min_step_limit)
        }
        print_summary(name, len(mutants), failures)


if __name__ == "__main__":
    main()
