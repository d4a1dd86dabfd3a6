"""Our SGDClassifier against scikit-learn's: time per pass, and the objective that defaults reach.

python -m benchmarks.sgd [--data DIR] [--repeats 3] [--part speed|accuracy]

A pass is timed as the difference between fits of 12 passes and of 2, so set-up is excluded.
"""

import argparse
import time
import warnings

import numpy as np
from sklearn.linear_model import SGDClassifier as SklearnSGD

import duality
from benchmarks.data import MissingDataError, generate_documents, generate_noisy_plane, read_dataset
from duality.estimators import SGDClassifier
from formulations import RegularisedHinge, SoftMargin

SPEED_DATASETS = {
    "dense 100,000 × 20": lambda: generate_noisy_plane(100_000, 20),
    "dense 10,000 × 500": lambda: generate_noisy_plane(10_000, 500),
    "sparse 50,000 × 50,000": lambda: generate_documents(50_000, 50_000),
}
VARIANTS = {"l2": {}, "l1": {"penalty": "l1"}, "averaged": {"average": True}}
FILES = ("heart_scale", "a1a", "mushrooms", "spambase", "svmguide1", "magic04")


def time_fit(estimator_class, X, y, passes, repeats, options):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        estimator_class(max_iter=passes, tol=None, random_state=0, **options).fit(X, y)
        times.append(time.perf_counter() - start)
    return min(times)


def report_speed(repeats):
    print(f"{'':24}{'':10}{'ms/pass':>10}{'sklearn':>8}{'ratio':>7}{'ratio of a 12-pass fit':>24}")
    for name, generate in SPEED_DATASETS.items():
        X, y = generate()
        if hasattr(X, "indices"):  # scikit-learn accepts only 32-bit indices
            X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        for variant, options in VARIANTS.items():
            (short_time, long_time), (peer_short_time, peer_long_time) = (
                [time_fit(estimator_class, X, y, passes, repeats, options) for passes in (2, 12)]
                for estimator_class in (SGDClassifier, SklearnSGD)
            )
            # The fits differ by 10 passes.
            pass_ms, peer_ms = (
                100 * (long_time - short_time),
                100 * (peer_long_time - peer_short_time),
            )
            ratios = f"{pass_ms / peer_ms:7.2f}{long_time / peer_long_time:24.2f}"
            print(f"{name:24}{variant:10}{pass_ms:10.1f}{peer_ms:8.1f}{ratios}")


def report_accuracy(directory):
    print("Objective above the proven optimum, relative; medians of 5 seeds, default settings")
    print(f"{'':14}{'duality':>9}{'passes':>8}{'gap_':>8}{'sklearn':>9}{'passes':>8}")
    for name in ("noisy plane", *FILES):
        try:
            X, y = (
                read_dataset(directory, name, True)
                if name in FILES
                else generate_noisy_plane(5000, 20)
            )
        except MissingDataError:
            continue
        model = SoftMargin(X, y, lam=1e-4)
        objective, optimum = RegularisedHinge(model), duality.solve(model, tol=1e-6).value
        line = f"{name:14}"
        for estimator_class in (SGDClassifier, SklearnSGD):
            fits = [estimator_class(random_state=seed).fit(X, y) for seed in range(5)]
            values = [
                objective.compute_objective(fit.coef_[0], 0, fit.decision_function(X))
                for fit in fits
            ]
            line += f"{np.median(values) / optimum - 1:9.2g}"
            line += f"{np.median([fit.n_iter_ for fit in fits]):8.0f}"
            if estimator_class is SGDClassifier:
                line += f"{np.median([fit.duality_gap_ for fit in fits]):8.2g}"
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a directory of LIBSVM files")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--part", choices=("speed", "accuracy"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.part != "accuracy":
        report_speed(arguments.repeats)
    if arguments.part != "speed":
        report_accuracy(arguments.data)
