"""Write, read and check a certificate file. docs/certificates.md describes the format."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import math
import re
import zlib
from dataclasses import dataclass, fields
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from pathlib import Path

from flint import ctx, fmpq

from duality.certificate_checker.cone_program import (
    Bound,
    ConeProgram,
    InvalidWitness,
    Witnesses,
    prove_bounds,
)
from duality.certificate_checker.cones import ConeBlock
from duality.certificate_checker.fields import (
    MalformedCertificate,
    Record,
    parse_integer,
    parse_list,
    parse_rational,
    parse_rows,
    require_form,
)
from duality.certificate_checker.semidefinite import Matrix
from duality.certificate_checker.standard_form import StandardFormProof

FORMAT, VERSION = "svm-duality certificate", 1
MAX_FILE_BYTES = 200_000_000
CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
PRECISION_BITS = 256
BOUND_DIGITS = 30
_DECIMAL = re.compile(r"-?([0-9]{1,400}(\.[0-9]{1,400})?([eE][-+]?[0-9]{1,4})?|inf)")


@dataclass(frozen=True)
class CertificateCheck:
    """`fault` is None if the file's `lower` and `upper` are proven for the problem in it."""

    description: str
    lower: str
    upper: str
    fault: str | None


def check_certificate_file(path: str | Path) -> CertificateCheck:
    """Recompute the bounds from the problem and the witnesses in a file."""
    with CODECS.get(Path(path).suffix.lower(), io).open(path, "rb") as file:
        try:
            data = file.read(MAX_FILE_BYTES + 1)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise MalformedCertificate(f"the file is unreadable: {error}") from None
    require_form(len(data) <= MAX_FILE_BYTES, f"the file exceeds {MAX_FILE_BYTES:,} bytes")
    try:
        with ctx.workprec(PRECISION_BITS):
            return _check_record(json.loads(data))
    except MalformedCertificate:
        raise
    except (json.JSONDecodeError, UnicodeError) as error:
        message = f"the file is truncated or is not JSON: {error}"
    except RecursionError:
        message = "the file is nested too deeply"
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        message = f"a field is missing or has the wrong form: {error!r:.200}"
    raise MalformedCertificate(message)


def _check_record(record: Record) -> CertificateCheck:
    require_form(type(record) is dict and record.get("format") == FORMAT, "it is no certificate")
    version, kind = record["version"], record["kind"]
    require_form(version == VERSION, f"it has version {version!r:.20}, not {VERSION}")
    require_form(kind in PROOF_TYPES, f"the kind {kind!r:.40} is unknown")
    require_form(
        record["sha256"] == compute_digest(record), "its checksum shows that it was altered"
    )
    claimed_lower, claimed_upper = _parse_bound(record["lower"]), _parse_bound(record["upper"])
    proof, fault = PROOF_TYPES[kind](record["problem"], record["witnesses"]), None
    try:
        lower, upper = proof.prove_bounds()
        if not is_at_most(claimed_lower, lower):
            fault = f"the witnesses prove only p* ≥ {_format_bound(lower, ROUND_FLOOR)}"
        elif not is_at_most(upper, claimed_upper):
            fault = f"the witnesses prove only p* ≤ {_format_bound(upper, ROUND_CEILING)}"
    except InvalidWitness as error:
        fault = str(error)
    return CertificateCheck(proof.description, record["lower"], record["upper"], fault)


class ConeProgramProof:
    """A cone program with its witnesses. The file lists the upper triangle of P."""

    def __init__(self, problem: Record, witnesses: Record) -> None:
        c, b = parse_list(problem, "c"), parse_list(problem, "b")
        n, m, sign = len(c), len(b), problem["sign"]
        A, triangle = parse_rows(problem, "A", m, n), parse_rows(problem, "P", n, n)
        P: Matrix = {}
        for i, row in enumerate(triangle):
            for j, x in row.items():
                require_form(j >= i, "P must list its upper triangle")
                P.setdefault(i, {})[j] = P.setdefault(j, {})[i] = x
        cones = []
        for cone in problem["cones"]:
            count, size = (
                parse_integer(cone[key], f"a cone's {key}", 1, m) for key in ("count", "size")
            )
            cones.append(ConeBlock(cone["kind"], count, size, tuple(parse_list(cone, "weights"))))
        require_form(all(block.is_valid for block in cones), "a cone's kind or weights are invalid")
        require_form(sum(k.count * k.size for k in cones) == m, f"the cones do not have {m} rows")
        require_form(sign in (1, -1), "sign must be 1 or -1")
        self.program = ConeProgram(P, c, parse_rational(problem["offset"]), A, b, cones, sign)
        names = [field.name for field in fields(Witnesses) if witnesses.get(field.name) is not None]
        self.witnesses = Witnesses(
            **{key: parse_list(witnesses, key, m if key in ("z", "farkas") else n) for key in names}
        )
        sense, nonzeros = "minimise" if sign > 0 else "maximise", sum(map(len, A + triangle))
        self.description = f"{sense}: {n:,} variables, {m:,} rows, {nonzeros:,} nonzeros"

    def prove_bounds(self) -> tuple[Bound, Bound]:
        lower, upper = prove_bounds(self.program, self.witnesses)
        return (lower, upper) if self.program.sign > 0 else (-upper, -lower)


PROOF_TYPES: dict[str, type[ConeProgramProof | StandardFormProof]] = {
    "cone program": ConeProgramProof,
    "standard form": StandardFormProof,
}


def format_certificate(
    kind: str, problem: Record, witnesses: Record, lower: Bound, upper: Bound
) -> str:
    """The file's text. Rationals in `problem` and `witnesses` become strings such as "-1/3"."""
    content = {"kind": kind, "problem": problem, "witnesses": witnesses}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "lower": _format_bound(lower, ROUND_FLOOR),
        "upper": _format_bound(upper, ROUND_CEILING),
        "sha256": compute_digest(content),
    }
    return json.dumps(header | content, separators=(",", ":"), default=str) + "\n"


def format_program_certificate(
    program: ConeProgram, witnesses: Witnesses, lower: Bound, upper: Bound
) -> str:
    """`lower` and `upper` are those of the minimisation."""
    P = [[(j, x) for j, x in program.P.get(i, {}).items() if j >= i] for i in range(len(program.c))]
    A, cones = [list(row.items()) for row in program.A], [vars(block) for block in program.cones]
    problem = vars(program) | {"P": P, "A": A, "cones": cones}
    bounds = (lower, upper) if program.sign > 0 else (-upper, -lower)
    return format_certificate("cone program", problem, vars(witnesses), *bounds)


def compute_digest(record: Record) -> str:
    """It omits the bounds, so that an edited bound is confirmed or refuted."""
    content = {key: record[key] for key in ("kind", "problem", "witnesses")}
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def is_at_most(a: Bound, b: Bound) -> bool:
    if isinstance(a, float) or isinstance(b, float):
        return (isinstance(a, float) and a == -math.inf) or (isinstance(b, float) and b == math.inf)
    return bool(a <= b)


def _parse_bound(text: str) -> Bound:
    require_form(_DECIMAL.fullmatch(text), f"the bound {text!r:.40} is not a decimal number")
    return float(text) if text.endswith("inf") else fmpq(*Decimal(text).as_integer_ratio())


def _format_bound(bound: Bound, rounding: str) -> str:
    if isinstance(bound, float):
        return str(bound)
    return str(Context(BOUND_DIGITS, rounding).divide(Decimal(int(bound.p)), Decimal(int(bound.q))))
