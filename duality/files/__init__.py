"""Readers and writers of data files, LIBSVM model files and predictions."""

from duality.files.atomic import write_atomically
from duality.files.bundled import BUNDLED
from duality.files.column_selection import Narrowing
from duality.files.data_reader import read_data
from duality.files.dataset import Dataset, Layout
from duality.files.libsvm_model import LibsvmModel, read_libsvm_model, write_libsvm_model
from duality.files.predictions import predictions_csv
from duality.files.scaling import Standardizer

__all__ = [
    "BUNDLED",
    "Dataset",
    "Layout",
    "LibsvmModel",
    "Narrowing",
    "Standardizer",
    "predictions_csv",
    "read_data",
    "read_libsvm_model",
    "write_atomically",
    "write_libsvm_model",
]
