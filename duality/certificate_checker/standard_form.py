"""Bounds on the optimum of a formulation's standard form, by weak duality in exact arithmetic.

Variable v has a row r, an output j and a group g, and 0 ≤ sign_v β_v ≤ cap_v. Then p* is `scale`
times the optimum of

    dual     max  tᵀβ − ½ Σ_j ‖Σ_{v∈j} β_v Φ(x_r)‖² − ½ Σ ridge_v β_v²       Σ_{v∈g} β_v = Δ_g
    primal   min  ½ Σ_j ‖w_j‖² + Σ Δ_g b_g + Σ loss_v(t_v − ⟨w_j, Φ(x_r)⟩ − b_g)

where loss_v(e) is the maximum of βe − ½ ridge_v β² over the box. If the intercept is not free there
is no Δ: either b = 0, or b costs ½‖b‖² and the dual loses ½ Σ_g (Σ_{v∈g} β_v)². With one output,
r = v mod n. With k of them, v = r·k + j, and each row has the further equality Σ_j β_v = 0.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import batched, chain
from typing import NamedTuple

from flint import ctx, fmpq

from duality.certificate_checker.cone_program import ZERO, Bound, InvalidWitness
from duality.certificate_checker.fields import (
    Record,
    parse_integer,
    parse_list,
    parse_rational,
    parse_rows,
    require_form,
)
from duality.certificate_checker.kernels import Enclosure, Gram, count_bits, estimate_work
from duality.certificate_checker.semidefinite import Row

MAX_VARIABLES = 200_000
MIN_PRECISION_BITS, MAX_PRECISION_BITS = 64, 2**16
MAX_WORK = 4e7  # operations on short numbers: about a minute


class Variable(NamedTuple):
    row: int
    output: int
    group: int
    t: fmpq
    sign: int
    cap: fmpq | None  # None is ∞
    ridge: fmpq


class StandardFormProof:
    """A problem with its witnesses: a dual point β and a primal point (w, b)."""

    def __init__(self, problem: Record, witnesses: Record) -> None:
        m = parse_integer(len(problem["sign"]), "the number of variables", 1, MAX_VARIABLES)
        n = parse_integer(len(problem["rows"]), "the number of rows", 1, m)
        k = self.outputs = parse_integer(problem["outputs"], "outputs", 1, m)
        require_form(m == n * k or (k == 1 and m % n == 0), f"{m} variables do not fit {n} rows")
        bits = witnesses["precision"]
        self.precision = parse_integer(bits, "precision", MIN_PRECISION_BITS, MAX_PRECISION_BITS)
        self.gram, self.intercept = Gram(problem, self.precision), problem["intercept"]
        require_form(self.intercept in ("free", "penalised", "none"), "intercept is unknown")
        self.delta = parse_list(problem, "delta", None if self.intercept == "free" else 0)
        self.b = parse_list(witnesses, "b", len(self.delta) or k)
        self.w = parse_rows(witnesses, "w", k, self.gram.weight_count)
        self.beta = parse_list(witnesses, "beta", m)
        self.scale, sign = parse_rational(problem["scale"]), problem["sign"]
        require_form(all(type(s) is int and abs(s) == 1 for s in sign), "a sign is not 1 or -1")
        parse_group = partial(parse_integer, name="a group", low=0, high=len(self.b) - 1)
        group, ridge = parse_list(problem, "group", m, parse_group), parse_list(problem, "ridge", m)
        cap = parse_list(problem, "cap", m, lambda x: None if x == "inf" else parse_rational(x))
        is_valid = self.scale > 0 and min(filter(None, cap + ridge), default=0) >= 0
        require_form(is_valid, "scale must be positive, and cap and ridge non-negative")
        is_radius = problem["t"] == "diag(K)/2"
        t = [] if is_radius else parse_list(problem, "t", m)
        positions = [(v % n, 0) if k == 1 else divmod(v, k) for v in range(m)]
        support = {row for (row, _), x in zip(positions, self.beta, strict=True) if x}
        self._require_work_limit(support.union(*self.w), t + cap + ridge + self.delta)
        t = t or [self.gram.compute_diagonal(row) / 2 for row, _ in positions]
        columns = zip(positions, group, t, sign, cap, ridge, strict=True)
        self.variables = [Variable(*position, *fields) for position, *fields in columns]
        self.description = f"standard form: {m:,} dual variables, {self.gram.description}"

    def _require_work_limit(self, support: set[int], parameters: list[fmpq | None]) -> None:
        weights = [*self.beta, *self.b, *chain.from_iterable(w.values() for w in self.w)]
        work = self.gram.estimate_work(len(support), self.outputs, count_bits(weights))
        work += estimate_work(len(self.beta), count_bits(filter(None, weights + parameters)))
        require_form(work <= MAX_WORK, f"checking takes {work:.2g} operations, over {MAX_WORK:g}")

    def prove_bounds(self) -> tuple[Bound, Bound]:
        """lower ≤ p* ≤ upper. Raises InvalidWitness."""
        coef: list[Row] = [{} for _ in range(self.outputs)]
        for v, x in zip(self.variables, self.beta, strict=True):
            if x:
                coef[v.output][v.row] = coef[v.output].get(v.row, ZERO) + x
        with ctx.workprec(self.precision):
            dual_norm2, primal_norm2, f = self.gram.evaluate_functions(coef, self.w)
        return self._bound_dual(dual_norm2), self._bound_primal(primal_norm2, f)

    def _bound_dual(self, norm2: fmpq) -> fmpq:
        sums, value = [ZERO] * len(self.b), -norm2 / 2
        for index, (v, x) in enumerate(zip(self.variables, self.beta, strict=True)):
            if v.sign * x < 0 or (v.cap is not None and v.sign * x > v.cap):
                raise InvalidWitness(f"beta[{index}] is outside its box")
            sums[v.group] += x
            value += x * (v.t - v.ridge * x / 2)
        if self.intercept == "free" and sums != self.delta:
            raise InvalidWitness("the sums of beta over the groups are not delta")
        if self.outputs > 1 and any(map(sum, batched(self.beta, self.outputs, strict=True))):
            raise InvalidWitness("the sum of beta over a row is not 0")
        if self.intercept == "penalised":
            value -= sum(x * x for x in sums) / 2
        return self.scale * value

    def _bound_primal(self, norm2: fmpq, f: list[Sequence[Enclosure]]) -> Bound:
        if self.intercept == "none" and any(self.b):
            raise InvalidWitness("b is not 0, but the problem has no intercept")
        value = norm2 / 2 + sum(delta * b for delta, b in zip(self.delta, self.b, strict=False))
        if self.intercept == "penalised":
            value += sum(b * b for b in self.b) / 2
        for variables in batched(self.variables, self.outputs, strict=True):
            # Each residual is the end of its enclosure at which the loss is largest.
            values = [(v, *f[v.output][v.row]) for v in variables]
            e = [v.t - middle - self.b[v.group] + v.sign * radius for v, middle, radius in values]
            row_multiplier = min(e) if self.outputs > 1 else 0  # any value gives a bound
            for v, residual in zip(variables, e, strict=True):
                if (slack := v.sign * (residual - row_multiplier)) > 0:
                    limits = (v.cap, slack / v.ridge if v.ridge else None)
                    if (alpha := min((x for x in limits if x is not None), default=None)) is None:
                        return math.inf  # a hard constraint is violated
                    value += alpha * (slack - v.ridge * alpha / 2)
        return self.scale * value
