"""Read a linear or quadratic program from an MPS file, with HiGHS as the parser.

HiGHS skips what it does not understand, and a proof about the remainder would mislead. So its
warnings are errors here, and what it misreads without a warning is checked or read separately.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import highspy
import numpy as np
from scipy import sparse

from duality.files.compression import open_decompressed
from duality.files.termination import clean_up_on_exit
from duality.files.text_parsing import format_name_list, quote_text
from formulations import InputError
from formulations.arrays import Array, Matrix

MAX_MPS_BYTES = 500_000_000  # after decompression
HIGHS_OPTIONS = {
    "log_to_console": False,
    "small_matrix_value": 1e-12,  # the smallest that HiGHS allows
    "large_matrix_value": np.inf,
    "infinite_cost": np.inf,
}
IS_MAXIMISED = {"MIN": False, "MINIMIZE": False, "MAX": True, "MAXIMIZE": True}

_SECTION_HEADER = re.compile(
    r"(NAME|OBJSENSE|QSECTION|QCMATRIX)(?!\S)"
    r"|\s*(OBJSENSE|ROWS|COLUMNS|RHS|RANGES|BOUNDS|QUADOBJ|QMATRIX|SOS|ENDATA)\s*$",
    re.IGNORECASE,
)
_ENDS_IN_NUMBER = re.compile(r"\s[-+]?([\d.]+([ed][-+]?\d+)?|inf(inity)?)\s*$", re.IGNORECASE)
_FIXED_FORMAT_WARNING = re.compile(r"with spaces")

type Sections = dict[str, list[str]]  # the lines of each section, its header included


@dataclass(frozen=True)
class MpsProgram:
    """½xᵀPx + cᵀx + offset, with row_lower − lower_range ≤ Ax ≤ row_upper + upper_range.

    Every number is one that the file holds. The ranges stay separate, because adding them to the
    right-hand sides in floats would round.
    """

    is_maximised: bool
    P: Matrix
    c: Array
    offset: float
    A: Matrix
    row_lower: Array
    row_upper: Array
    lower_range: Array
    upper_range: Array
    column_lower: Array
    column_upper: Array
    row_names: list[str]
    column_names: list[str]


def read_mps(path: str | Path) -> MpsProgram:
    """Read a file in free or fixed format, decompressing it if its suffix says so."""
    try:
        with open_decompressed(path, MAX_MPS_BYTES) as file:
            content = file.read()
        return _read_program(_split_sections(content.decode("utf-8-sig").splitlines()))
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {str(error).removesuffix('.')}.") from None


def _split_sections(lines: Iterable[str]) -> Sections:
    sections: Sections = {}
    name = ""
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("*"):
            continue
        location = f"line {number}, {quote_text(line.strip())},"
        if header := _SECTION_HEADER.match(line):
            if (name := (header[1] or header[2]).upper()) in sections and name != "QCMATRIX":
                raise InputError(f"{location} starts a second {name} section")
        elif name in ("", "NAME", "ENDATA"):
            raise InputError(f"{location} is not in a supported section of the MPS format")
        elif name in ("RHS", "RANGES") and not _ENDS_IN_NUMBER.search(line):
            raise InputError(f"{location} is in the {name} section but does not end in a number")
        sections.setdefault(name, []).append(line)
    for name in ("ROWS", "COLUMNS", "ENDATA"):
        if name not in sections:
            raise InputError(f"the file has no {name} line, so it is truncated or is not MPS")
    return sections


def _read_program(sections: Sections) -> MpsProgram:
    # HiGHS would minimise for "OBJSENSE MAXIMIZE" on one line, and for any misspelling.
    sense = " ".join(" ".join(sections.pop("OBJSENSE", ["OBJSENSE MIN"])).split()[1:])
    if sense.upper() not in IS_MAXIMISED:
        raise InputError(f"OBJSENSE must be MIN or MAX, not {quote_text(sense)}")
    model = _run_parser(sections)
    lp, hessian = model.lp_, model.hessian_
    names, shape = lp.col_names_, (lp.num_row_, lp.num_col_)
    if not names:
        raise InputError("the COLUMNS section is empty")
    continuous = highspy.HighsVarType.kContinuous
    if discrete := [names[j] for j, kind in enumerate(lp.integrality_) if kind != continuous]:
        raise InputError(
            "the problem is not convex, because it has integer or semi-continuous columns: "
            + format_name_list(discrete)
        )
    if not np.isfinite([*lp.col_cost_, lp.offset_]).all():
        raise InputError("a coefficient of the objective is infinite")
    matrix, P = lp.a_matrix_, sparse.csc_array((len(names), len(names)))
    if hessian.dim_:
        triangle = sparse.csc_array((hessian.value_, hessian.index_, hessian.start_), P.shape)
        P = triangle + sparse.tril(triangle, -1).T
    return MpsProgram(
        IS_MAXIMISED[sense.upper()],
        P,
        np.array(lp.col_cost_),
        lp.offset_,
        sparse.csc_array((matrix.value_, matrix.index_, matrix.start_), shape, float).tocsr(),
        *_separate_ranges(sections, _get_row_bounds(model)),
        np.array(lp.col_lower_),
        np.array(lp.col_upper_),
        lp.row_names_,
        names,
    )


def _get_row_bounds(model: highspy.HighsModel) -> Array:
    return np.array([model.lp_.row_lower_, model.lp_.row_upper_])


def _separate_ranges(sections: Sections, bounds: Array) -> tuple[Array, Array, Array, Array]:
    """The fields from `row_lower` to `upper_range`, from the `bounds` that HiGHS has rounded."""
    ranges = np.zeros_like(bounds)
    if entries := sections.get("RANGES", [])[1:]:
        others = {name: lines for name, lines in sections.items() if name != "RANGES"}
        unranged = _get_row_bounds(_run_parser(others))
        # Parsed as right-hand sides, the ranges come back unchanged.
        header = {name: sections[name] for name in ("NAME", "ROWS", "COLUMNS") if name in sections}
        as_rhs = header | {"RHS": ["RHS", *entries], "ENDATA": ["ENDATA"]}
        parsed = _get_row_bounds(_run_parser(as_rhs, infinite_bound=np.inf))
        rhs, R = (np.where(np.isfinite(pair[0]), *pair) for pair in (unranged, parsed))
        # A range extends an E row on the side of its sign, and any other row on its open side.
        is_extended = np.isinf(unranged) | ((unranged[0] == unranged[1]) & [R < 0, R > 0])
        is_extended &= np.isfinite(bounds)
        bounds, ranges = np.where(is_extended, rhs, bounds), np.where(is_extended, np.abs(R), 0)
    return bounds[0], bounds[1], ranges[0], ranges[1]


def _run_parser(sections: Sections, **options: float) -> highspy.HighsModel:
    highs, messages = highspy.Highs(), list[str]()
    for option, value in (HIGHS_OPTIONS | options).items():
        highs.setOptionValue(option, value)
    highs.cbLogging.subscribe(lambda event: messages.append(event.message))
    directory = TemporaryDirectory()
    with clean_up_on_exit(directory.cleanup):
        path = Path(directory.name, "problem.mps")
        with path.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for lines in sections.values() for line in lines)
        status = highs.readModel(str(path))
    for message in messages:
        level, _, text = " ".join(message.replace(str(path), "the file").split()).partition(": ")
        if level in ("ERROR", "WARNING") and not _FIXED_FORMAT_WARNING.search(text):
            cause = "cannot read the file" if level == "ERROR" else "would alter the problem"
            raise InputError(f"HiGHS {cause}: {text!r:.200}")
    if status == highspy.HighsStatus.kError:
        raise InputError("HiGHS cannot read the file")
    return highs.getModel()
