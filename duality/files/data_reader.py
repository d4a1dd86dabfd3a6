"""One entry point for CSV files, LIBSVM files and bundled data sets."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from duality.files.bundled import BUNDLED, read_bundled
from duality.files.compression import get_format_suffix
from duality.files.dataset import Dataset, LabelRequirement, Layout, ReadOptions
from duality.files.libsvm_data import is_libsvm_data, read_libsvm_data
from duality.files.table import read_table
from duality.files.text_parsing import open_lines
from formulations import InputError


def read_data(
    source: str | Path,
    *,
    label: str | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    weight: str | None = None,
    labels: LabelRequirement = "any",
    header: bool | None = None,
    decimal: str | None = None,
    zero_based: bool | None = None,
    like: Layout | None = None,
) -> Dataset:
    """Read a CSV file, a LIBSVM file or a bundled data set. Nothing is rescaled.

    Parameters
    ----------
    source : str or Path
        A file, which may be compressed as .gz, .bz2 or .xz, or else a name in `BUNDLED`.
    label : str, optional
        The label column, by name or one-based number. The default is the column named label,
        class or target, or else the last.
    ignore : sequence of str
        Columns to exclude, by name or number.
    keep : sequence of str
        Columns that are features although they resemble a row index, by name or number.
    weight : str, optional
        A column of sample weights, by name or number.
    labels : {"any", "numbers", "optional"}
        Whether labels are required, required to be numeric, or optional. If they are optional,
        the last column is a feature by default.
    header : bool, optional
        Whether a table's first row is a header. Required only if that is ambiguous.
    decimal : {".", ","}, optional
        A table's decimal mark. Required only if that is ambiguous.
    zero_based : bool, optional
        Whether a LIBSVM file's feature indices start at 0. The default is whether index 0 occurs.
    like : Layout, optional
        The layout of the training data, to which the columns are matched. With
        ``labels="optional"`` the label may be absent. Extra trailing features of a LIBSVM file
        are retained, since they affect RBF distances: `widen` the training rows to match.

    Raises
    ------
    InputError
        If the data is malformed, ambiguous or too large. The message names the line and column.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be '.' or ',', not {decimal!r}.")
    ignore = [ignore] if isinstance(ignore, str) else ignore
    keep = [keep] if isinstance(keep, str) else keep
    options = ReadOptions(label, ignore, keep, labels, header, decimal, zero_based, like, weight)
    table_options = {"keep": keep or None, "weight": weight, "header": header, "decimal": decimal}
    bundled_name = str(source).lower().replace("_", "-")
    if bundled_name in BUNDLED and not os.path.isfile(source):
        _reject_options("a bundled data set", **table_options, zero_based=zero_based)
        return read_bundled(bundled_name, options)
    if not os.path.exists(source):
        raise InputError(
            f"{source}: there is no such file. The bundled data sets are {', '.join(BUNDLED)}."
        )
    logging.getLogger("duality").info("Reading %s", source)
    with open_lines(source) as lines:
        if get_format_suffix(source) not in (".csv", ".tsv") and is_libsvm_data(lines):
            _reject_options("a LIBSVM file", label=label, ignore=ignore or None, **table_options)
            return read_libsvm_data(lines, str(source), options)
        _reject_options("a table", zero_based=zero_based)
        try:
            return read_table(lines, str(source), options)
        except InputError as error:
            if is_libsvm_data(lines):
                error.args = (
                    f"{error} If this is a LIBSVM file, remove .csv or .tsv from its name.",
                )
            raise


def _reject_options(source_type: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {source_type}.")
