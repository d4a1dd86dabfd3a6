"""The kernel training problems. The solver was tuned on TUNED, and never on HELD_OUT."""

from functools import partial

from scipy import sparse

from benchmarks.data import (
    generate_clusters,
    generate_documents,
    generate_friedman,
    generate_noisy_plane,
    read_dataset,
)
from formulations import RBF, SVDD, SVR, OneClass, Polynomial, SoftMargin


def define_problem(source, kernel="rbf", formulation=SoftMargin, gamma=1.0, **parameters):
    """A function from the data directory to a function that builds the model from arrays."""

    def prepare_job(directory):
        X, y = source(directory)
        scale = gamma / (X.shape[1] * (X.multiply(X).mean() if sparse.issparse(X) else X.var()))
        k = RBF(scale) if kernel == "rbf" else Polynomial(3, scale, 1.0)
        arrays = (X,) if formulation.task == "novelty" else (X, y)
        return partial(formulation, *arrays, kernel=k, **parameters)

    return prepare_job


def from_file(name, standardise=True, map_labels=lambda y: y, csr=False):
    def load_data(directory):
        X, y = read_dataset(directory, name, standardise)
        return sparse.csr_matrix(X) if csr else X, map_labels(y)

    return load_data


def from_generator(generator, *size, **options):
    return lambda directory: generator(*size, **options)


TUNED = {
    "svmguide1 C=1": define_problem(from_file("svmguide1"), C=1),
    "svmguide1 C=1000": define_problem(from_file("svmguide1"), C=1000),
    "spambase C=10": define_problem(from_file("spambase"), C=10),
    "spambase cubic C=1": define_problem(from_file("spambase"), "poly", gamma=0.3, C=1),
    "mushrooms sparse C=1": define_problem(from_file("mushrooms", False, csr=True), C=1),
    "magic04 C=1": define_problem(from_file("magic04"), C=1),
    "magic04 C=100": define_problem(from_file("magic04"), C=100),
    "magic04 One-Class ν=0.1": define_problem(from_file("magic04"), "rbf", OneClass, nu=0.1),
    "a1a.t C=1": define_problem(from_file("a1a.t", False), C=1),
    "abalone SVR C=10": define_problem(from_file("abalone_scale"), "rbf", SVR, C=10),
    "clusters 784 C=10": define_problem(from_generator(generate_clusters, 5000, 784), C=10),
    "words sparse C=1": define_problem(from_generator(generate_documents, 5000, 1000), C=1),
    "svmguide1.t cubic C=10": define_problem(from_file("svmguide1.t"), "poly", C=10),
    "satimage C=10": define_problem(from_file("satimage.scale", False, lambda y: y > 3), C=10),
    "satimage SVDD C=0.005": define_problem(
        from_file("satimage.scale", False), "rbf", SVDD, C=0.005
    ),
    "a1a.t sparse C=0.1": define_problem(from_file("a1a.t", False, csr=True), C=0.1),
    "abalone cubic SVR C=1": define_problem(from_file("abalone_scale"), "poly", SVR, C=1),
    "friedman SVR C=1": define_problem(from_generator(generate_friedman, 15_000), "rbf", SVR, C=1),
    "clusters 20 C=1000": define_problem(
        from_generator(generate_clusters, 6000, 20, seed=1), C=1000
    ),
    "clusters 1000 C=1": define_problem(from_generator(generate_clusters, 4000, 1000, seed=2), C=1),
    "clusters One-Class ν=0.3": define_problem(
        from_generator(generate_clusters, 10_000, 100, seed=3), "rbf", OneClass, nu=0.3
    ),
    "clusters 100,000 C=1": define_problem(
        from_generator(generate_clusters, 100_000, 8, seed=4, spread=0.55), C=1
    ),
}
HELD_OUT = {
    "clusters 6 C=3": define_problem(
        from_generator(generate_clusters, 40_000, 6, seed=21, spread=0.7), C=3
    ),
    "svmguide1.t C=30": define_problem(from_file("svmguide1.t"), gamma=2.0, C=30),
    "satimage cubic C=0.3": define_problem(
        from_file("satimage.scale", True, lambda y: y % 2), "poly", C=0.3
    ),
    "spambase One-Class ν=0.5": define_problem(
        from_file("spambase"), "rbf", OneClass, gamma=0.5, nu=0.5
    ),
    "mushrooms cubic C=100": define_problem(
        from_file("mushrooms", False), "poly", gamma=0.3, C=100
    ),
    "magic04 SVDD C=0.002": define_problem(from_file("magic04"), "rbf", SVDD, gamma=3.0, C=0.002),
    "friedman 30 SVR C=0.3": define_problem(
        from_generator(generate_friedman, 8000, 30, seed=22), "rbf", SVR, C=0.3
    ),
    "plane 300 C=1": define_problem(from_generator(generate_noisy_plane, 6000, 300, seed=23), C=1),
    "plane 15 C=300": define_problem(
        from_generator(generate_noisy_plane, 7000, 15, seed=24), gamma=0.3, C=300
    ),
    "words 600 sparse C=10": define_problem(
        from_generator(generate_documents, 12_000, 600, per_row=15, seed=25), C=10
    ),
}
SMALL = {
    "heart C=1": define_problem(from_file("heart_scale", False), C=1),
    "sonar C=10": define_problem(from_file("sonar_scale", False), C=10),
    "australian C=1": define_problem(from_file("australian"), C=1),
    "housing SVR C=10": define_problem(from_file("housing_scale", False), "rbf", SVR, C=10),
    "vehicle One-Class ν=0.2": define_problem(
        from_file("vehicle.scale", False), "rbf", OneClass, nu=0.2
    ),
    "clusters 900 cubic C=1": define_problem(
        from_generator(generate_clusters, 900, 30), "poly", C=1
    ),
}
