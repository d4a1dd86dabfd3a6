"""The thresholds by which `solve` chooses a solver and a precision. None affects a proof."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SolveSettings:
    """Gaps are relative. Free multipliers are those strictly between their bounds."""

    # The choice of solver.
    max_auto_interior_unknowns: int = 1500  # above it, SMO beats a dense Newton system
    max_interior_unknowns: int = 6000  # the limit of solver="interior"
    extra_interior_unknowns: int = 50  # allowed beyond twice the number of dual variables
    min_coordinate_rows: int = 1001  # from here, coordinate ascent beats SMO on sparse rows

    # First-order solvers: SMO and coordinate ascent.
    base_iterations: int = 20_000
    iterations_per_variable: int = 100
    retry_iteration_factor: int = 3  # each retry may take this many times more steps...
    retry_tolerance_factor: int = 5  # ...to reach a gap this many times smaller
    estimate_margin: float = 0.8  # their estimate of the gap must be this fraction of `tol`
    unpolished_margin: float = 30  # the divisor of `tol`, if a polish would be slow

    # The gap at which a first-order solver stops and the polish starts.
    cold_polish_gap: float = 1e-5
    warm_polish_gap: float = 1e-4
    fast_polish_gap: float = 1e-7  # steps are cheaper than a polish if the warm start took few:
    max_fast_steps: int = 999

    # The interior-point method. Its last steps are cheap, and make α as accurate as w. The
    # multiclass form must restore each row's equality afterwards, which costs more digits.
    interior_gap: float = 1e-9
    interior_margin: float = 10
    multiclass_interior_gap: float = 1e-4
    multiclass_interior_margin: float = 100

    # The polish, which solves the KKT system on the free multipliers.
    max_unpolished_tol: float = 1e-7  # a smaller `tol` needs a polish
    max_quick_polish: int = 600  # free multipliers; with more, the solver first tries alone
    max_uncertain_fraction: float = 0.5  # the same, of bounded rows within error of the margin
    max_quick_interior_polish: int = 400
    double_double_refinement: float = 100  # how much finer the polish may then resolve a gradient
    max_multiplier: float = 1e100  # a larger one means that the solver has diverged

    # Retries in floats.
    small_variable_count: int = 200  # up to it, multiprecision is quicker than more retries
    max_small_retries: int = 2
    max_retries: int = 5
    unconditional_retries: int = 2  # each later one needs the one before it to have...
    required_gap_reduction: float = 0.7  # ...multiplied the gap by less than this
    slow_convergence_gap: float = 1e-2  # above it, SMO is replaced by the interior point

    # Double-double proofs, if rounding errors exceed these fractions of `tol` and of the gap.
    min_double_double_variables: int = 51  # for fewer, multiprecision is as quick
    rounding_fraction_of_tol: float = 1 / 4
    rounding_fraction_of_gap: float = 1 / 30

    # Multiprecision.
    max_multiprecision_free: int = 400
    precision_factors: tuple[int, ...] = (1, 2, 4)  # multiples of the estimated bits, in turn
    max_start_gap: float = 0.5  # a worse float point is no better a start than 0
    irrational_exact_gap: float = 1e-50  # what exact=True proves if the kernel is irrational
    divergence_ratio: int = 2**40  # multipliers within it of the largest may be a witness

    # The default `tol`. It also applies to bounds around 0, whose relative error is unknown, and
    # to the float stages of exact mode. From this gap on, b is centred in its optimal range.
    tight_gap: float = 1e-9


SETTINGS = SolveSettings()
