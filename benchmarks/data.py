"""Data for the benchmarks: LIBSVM files from a directory, and generated sets."""

from pathlib import Path

import numpy as np
from scipy import sparse

MIN_SCALE = 1e-12  # avoids dividing a constant feature by 0


class MissingDataError(Exception):
    """The data directory was not specified, or lacks a file."""


def read_dataset(directory, name, standardise=False):
    from sklearn.datasets import load_svmlight_file

    if directory is None or not (path := Path(directory) / name).exists():
        raise MissingDataError(name)
    X, y = load_svmlight_file(path)
    X = X.toarray()
    return ((X - X.mean(axis=0)) / np.maximum(X.std(axis=0), MIN_SCALE) if standardise else X), y


def generate_clusters(rows, features, classes=2, seed=0, spread=1.0):
    """Eight Gaussian clusters per class in up to 12 dimensions, embedded with noise."""
    rng = np.random.default_rng(seed)
    latent_size = min(features, 12)
    centres = rng.normal(size=(8 * classes, latent_size)) * 3.5 / np.sqrt(latent_size) / spread
    cluster_indices = rng.integers(len(centres), size=rows)
    X = centres[cluster_indices] + rng.normal(size=(rows, latent_size))
    if features > latent_size:
        X = X @ rng.normal(size=(latent_size, features)) / np.sqrt(latent_size)
        X += 0.5 * rng.normal(size=X.shape)
    return X / X.std(axis=0), cluster_indices % classes


def generate_noisy_plane(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(rows, features)), rng.normal(size=features)
    return X, X @ w / np.linalg.norm(w) + 0.4 * rng.normal(size=rows) > 0.2


def generate_friedman(rows, features=10, seed=0):
    from sklearn.datasets import make_friedman1

    X, y = make_friedman1(rows, features, noise=1.0, random_state=seed)
    return (X - 0.5) * 12**0.5, (y - y.mean()) / y.std()


def generate_documents(rows, features, per_row=40, seed=0):
    """Sparse rows of unit length with Zipf-like columns, as in text, and noisy linear labels."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / (np.arange(features) + 20.0)
    columns = rng.choice(features, size=rows * per_row, p=frequencies / frequencies.sum()).astype(
        np.int32
    )
    row_starts = np.arange(0, len(columns) + 1, per_row, dtype=np.int32)
    X = sparse.csr_matrix(
        (rng.exponential(size=len(columns)), columns, row_starts), (rows, features)
    )
    X.sum_duplicates()
    X.data /= np.repeat(sparse.linalg.norm(X, axis=1), np.diff(X.indptr))
    score = X @ rng.normal(size=features)
    return X, score + 0.3 * score.std() * rng.normal(size=rows) > np.median(score)
