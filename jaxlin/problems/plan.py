"""The plan of a fit: which solver runs, on which columns, and what is compiled.

Every size at which one method gives way to another is in this file, once ``inputs/storage.py`` has
said whether X is sparse. :func:`choose` is a pure function of the call's arguments, so the same
call always gives the same bits.
"""

import enum
from typing import NamedTuple

import numpy as np

from jaxlin.data.in_memory import Execution
from jaxlin.matrices.tiles import COMPACT_ELEMENTS
from jaxlin.models.model import Penalty
from jaxlin.models.terms import L1, L2, Custom, GroupL1, Term, Tikhonov
from jaxlin.objectives.shape import Shape
from jaxlin.solvers.base import Solver
from jaxlin.solvers.homotopy import Homotopy
from jaxlin.solvers.interior_point import InteriorPoint
from jaxlin.solvers.newton import Newton, ProximalNewton
from jaxlin.solvers.sampled_newton import SampledNewton

# What is compiled. XLA's passes over X take half of NumPy's time, and its losses a quarter. But
# compiling takes over half a second, which one call earns back only on very large data.
FUSED_WORK = 3e8  # in entries of a dense X
ETA_WORK = 60  # the loss of one row and output costs NumPy as much as this many entries

# A scaled copy takes as long as four passes, and halves the time of each exact Hessian.
COPIED_ENTRIES, COPIED_IF_SAMPLED = 2**23, 2**20

# Up to about this many multiplications in a Hessian, exact Newton on one core beats threads and
# samples, and a compiled solve is best made one program.
SMALL_WORK = 2.6e7
UNTHREADED_ENTRIES = 5000
THREADED_CHOLESKY = 1500  # parameters; above this, factorising gains from BLAS's threads

# Factorising the Hessian against conjugate gradients, which need about 100 passes. Each is a
# number of parameters.
ALWAYS_FACTORISED = 600
ALWAYS_FACTORISED_IF_NONSMOOTH = 1500  # only those that are not held at zero are factorised
FACTORISED_IF_TALL, FACTORISED_OUTPUTS = 4500, 100
FACTORISED_IN_USE = 4096  # for a working set, a covariance or a search for dependent columns
FACTORISED_IF_SPARSE = 500  # products with a sparse X cost so little that a ridge needs no more
FACTORISED_FUNCTION = 400  # for minimize, where a Hessian costs a gradient for each parameter
MAX_FACTORISED_BY_NAME = 10_000  # 800 MB for the Hessian, and a few such arrays to factorise it
MAX_WHITENED = 2000  # a traced fit makes its columns orthogonal
MAX_SEARCHED_FOR_FLATS = 2000  # for directions that neither the data nor a penalty decide
MAX_ROBUSTLY_STARTED = 2000  # with more columns, a robust start is only the median

# Working sets need at least so many columns, and at most so many rows for each.
WIDE_COLUMNS, WIDE_ROWS = 150, 30
# Choosing a set costs more than it saves for so few parameters, or for a few more if X is small.
WHOLE_PARAMETERS, WHOLE_PARAMETERS_IF_SMALL, WHOLE_ENTRIES = 64, 256, 200_000
START_ROWS, START_ROWS_A_COLUMN = 2000, 40  # in a sample that tall data start from
MAX_REDUCED_ROWS = 4000  # beyond this, the Hessian in the span of the rows is too large

# A quadratic loss is solved from its Gram matrix.
TRIAL_WORK = 3e8  # rows times squared columns. With more, a sample first shows if it is too rough.
HOMOTOPY_COLUMNS, HOMOTOPY_PATH_COLUMNS = 64, 300  # each of its steps costs their square
COMPRESSED_COLUMNS = 1500  # with more, the Gram matrix of a working set is usually far cheaper

# A path's steps converge only linearly, so they need a tighter tolerance than Newton's for six
# digits. On large data, 1e-8 in the objective is enough, and takes half the passes.
PATH_TOL, LARGE_PATH_TOL, LARGE_PATH_ENTRIES = 1e-7, 1e-4, 150_000

BATCHED_PARAMETERS = 128  # with more, a Hessian for each draw costs more than fitting it alone
COMPILED_DRAWS = 200  # a user's prox cannot be batched, and compiling saves 30 ms on each draw
# Entries of X for which whole fits run in a thread each. With fewer, Python's lock takes most of
# the time, and with more, one fit keeps the threads busy.
THREADED_FITS = range(10**6, 10**7)
STREAMED_BYTES = 2**26  # a smaller memory map is read like any array
# Folds, strengths and draws that share the passes over a source, and the entries of their Hessians.
JOBS_IN_STEP, ENTRIES_IN_STEP = range(16, 257), 2**24


class Placement(enum.Enum):
    """Where the rows live."""

    MEMORY = enum.auto()
    STREAM = enum.auto()
    DEVICES = enum.auto()
    ACCELERATORS = enum.auto()

    @property
    def is_on_host(self) -> bool:
        return self in (Placement.MEMORY, Placement.STREAM)


class Summary(NamedTuple):
    """The sizes of a problem."""

    n: int
    shape: Shape
    entries: int
    """How many are stored in X."""
    sparse: bool = False
    placement: Placement = Placement.MEMORY


class Traits(NamedTuple):
    """What has been found out about the loss."""

    quadratic: bool = False
    """Whether it is quadratic in a single eta."""
    kinks: bool = False
    """Whether its slope jumps, as the absolute value's does."""
    separate: bool = False
    """Whether y has several columns, each a target of its own."""


class Plan(NamedTuple):
    """How one fit is to be solved."""

    solver: Solver
    """The one that iterates."""
    reduced: bool
    """Whether to solve a wide ridge in the span of its rows, by a plan of its own."""
    exact: bool
    """Whether first to try solving a quadratic loss from its Gram matrix."""
    trial_rows: int | None
    """The size of a sample on which to try that first, if a failure would be costly."""
    working_sets: bool
    """Whether to solve on a few columns at a time, or else on all of them."""
    start_rows: int | None
    """The size of a sample whose fit gives the start, for exact Newton on tall data."""
    execution: Execution
    jit_loss: bool
    """Whether the loss is compiled where the products with X are not."""
    copied: bool
    """Whether NumPy works on a scaled copy of a dense X, or else multiplies by it in place."""
    factorised: bool
    """Whether the Hessian in all the parameters is formed, or else only multiplied by."""
    max_factorised: int
    """The most selected parameters whose Hessian is factorised."""
    threaded_blas: bool
    threaded_fits: bool
    """Whether folds and draws each get a thread."""
    batched_draws: bool


class PathPlan(NamedTuple):
    """What a path needs beyond the :class:`Plan` of one fit."""

    solver: Solver
    tol: float
    """The default."""
    exact: bool
    compressed: bool
    """Whether a quadratic loss's rows are replaced by the factor of their Gram matrix."""
    in_windows: bool
    """Whether neighbouring strengths are solved together, or else each as a fit of its own."""


def choose(
    summary: Summary, traits: Traits, penalty: Penalty, named: Solver | None, jit: bool | None
) -> Plan:
    """``named`` is the solver that the user asked for, if any, and ``jit`` the option."""
    n, shape, entries, sparse, placement = summary
    in_memory, wants_homotopy = placement is Placement.MEMORY, isinstance(named, Homotopy)
    named = None if wants_homotopy else named
    kinks = traits.kinks if named is None else named.finds_kinks
    takes_batches = named is not None and named.takes_batches
    working_sets = is_automatic(named) and _has_few_in_use(summary, penalty, kinks=kinks)
    # XLA has no quick sparse product, and would compile for each number of parameters in use.
    on_host = sparse or kinks or (in_memory and shape.learned > 0 and not takes_batches)
    factorised = prefers_dense(n, shape, penalty) or (on_host and shape.free <= FACTORISED_IN_USE)
    by_blas = on_host or working_sets
    solver = named or _solver(summary, penalty, kinks=kinks, exactly=sparse or working_sets)

    compiles = jit or (jit is None and named is not None)
    if on_host and placement.is_on_host:
        execution = Execution.NUMPY
    elif solver.prefers_trace and in_memory:
        execution = Execution.PROGRAM
    elif takes_batches or not placement.is_on_host:
        execution = Execution.FUSED
    elif jit is False or (not compiles and entries + ETA_WORK * n * shape.rows <= FUSED_WORK):
        execution = Execution.NUMPY
    elif compiles and in_memory and _is_small(n, shape) and not samples_rows(solver):
        execution = Execution.PROGRAM
    else:
        execution = Execution.FUSED

    few = shape.p <= HOMOTOPY_COLUMNS or not penalty.has(L1)
    wants_exact = named is None and (wants_homotopy or (few and not compiles))
    exact = wants_exact and _is_exact(summary, traits, penalty, L1, L2)
    from_sample = on_host and in_memory and is_automatic(named) and not kinks
    return Plan(
        solver=solver,
        reduced=in_memory and is_automatic(named) and _is_wide_ridge(summary, penalty),
        exact=exact,
        trial_rows=_rows_to_try(n, shape.p),
        working_sets=working_sets,
        start_rows=_rows_to_start_from(n, shape) if from_sample else None,
        execution=execution,
        jit_loss=ETA_WORK * n * shape.rows > FUSED_WORK if jit is None else jit,
        copied=entries <= (COPIED_IF_SAMPLED if samples_rows(solver) else COPIED_ENTRIES),
        factorised=factorised,
        max_factorised=FACTORISED_IN_USE,
        threaded_blas=in_memory and not by_blas and _leaves_blas_alone(n, shape, execution),
        threaded_fits=entries in THREADED_FITS,
        batched_draws=(
            named is None
            and not (kinks or sparse or traits.separate or penalty.nonsmooth.has(Custom))
            and shape.p > 0
            and shape.size <= BATCHED_PARAMETERS
        ),
    )


def choose_path(
    summary: Summary, traits: Traits, penalty: Penalty, named: Solver | None, plan: Plan
) -> PathPlan:
    automatic = named is None or isinstance(named, Homotopy)
    if plan.solver.finds_kinks or not automatic:
        kinks = plan.solver.finds_kinks
        return PathPlan(plan.solver, plan.solver.default_tol, False, False, in_windows=kinks)
    in_windows = not penalty.has(Tikhonov, Custom) and (
        prefers_dense(summary.n, summary.shape, penalty) or _selects(penalty)
    )
    compressed = in_windows and _is_compressible(summary, traits)
    few = named is not None or summary.shape.p <= HOMOTOPY_PATH_COLUMNS
    return PathPlan(
        solver=exact_newton(penalty),
        tol=LARGE_PATH_TOL if summary.entries > LARGE_PATH_ENTRIES else PATH_TOL,
        exact=compressed and few and _is_exact(summary, traits, penalty, L1),
        compressed=compressed,
        in_windows=in_windows,
    )


def jit_for_draws(penalty: Penalty, draws: int, jit: bool | None) -> bool | None:
    """The option with which a bootstrap fits its draws one at a time."""
    if jit is None and penalty.nonsmooth.has(Custom) and draws >= COMPILED_DRAWS:
        return True
    return jit


def exact_newton(penalty: Penalty) -> Solver:
    return ProximalNewton() if penalty.nonsmooth.terms else Newton()


def is_automatic(solver: Solver | None) -> bool:
    """Whether the user has left it to the engine how Newton's method is to be arranged."""
    if solver is None or solver.finds_kinks:
        return True
    return isinstance(solver, Newton) and solver.hessian == "auto"


def starts_robustly(solver: Solver | None) -> bool:
    """A textbook first-order method starts from zero, and any other from where jaxlin chooses."""
    return solver is None or solver.finds_kinks or solver.second_order


def samples_rows(solver: Solver) -> bool:
    return isinstance(solver, SampledNewton) or solver.takes_batches


def prefers_dense(n: int, shape: Shape, penalty: Penalty) -> bool:
    """Whether factorising the Hessian beats conjugate gradients."""
    always = ALWAYS_FACTORISED_IF_NONSMOOTH if penalty.nonsmooth.terms else ALWAYS_FACTORISED
    if shape.size <= always:
        return True
    tall = n >= shape.width - 1
    return tall and shape.size <= FACTORISED_IF_TALL and shape.rows <= FACTORISED_OUTPUTS


def streams_memory_map(n: int, p: int, size_in_bytes: int) -> bool:
    """A wide one would need a pass for each product with the Hessian."""
    return size_in_bytes > STREAMED_BYTES and n > p and p <= FACTORISED_IF_TALL


def _fits_one_tile(n: int, shape: Shape) -> bool:
    return (n + 128) * shape.width <= COMPACT_ELEMENTS


def needs_no_working_set(n: int, size: int, *, kinks: bool) -> bool:
    """For a loss with kinks, each round on a working set would start afresh."""
    is_small = kinks or (size <= n + 1 and n * size <= WHOLE_ENTRIES)
    return size <= (WHOLE_PARAMETERS_IF_SMALL if is_small else WHOLE_PARAMETERS)


def _rows_to_start_from(n: int, shape: Shape) -> int | None:
    """The size of a sample whose fit saves over half of the iterations, if any does."""
    size = max(START_ROWS, START_ROWS_A_COLUMN * shape.width)
    return size if n >= 4 * size else None


def _rows_to_try(n: int, p: int) -> int | None:
    size = 500 + 4 * p
    return size if n * p**2 > TRIAL_WORK and n >= 4 * size else None


def jobs_in_step(shape: Shape) -> int:
    return min(max(ENTRIES_IN_STEP // shape.size**2, JOBS_IN_STEP[0]), JOBS_IN_STEP[-1])


def _solver(summary: Summary, penalty: Penalty, *, kinks: bool, exactly: bool) -> Solver:
    n, shape, _, sparse, placement = summary
    if kinks:
        return InteriorPoint()
    if sparse and shape.size > FACTORISED_IF_SPARSE and _is_full_ridge(penalty, shape):
        return Newton(hessian="cg")
    if placement is Placement.ACCELERATORS or not prefers_dense(n, shape, penalty):
        return exact_newton(penalty)
    if placement is Placement.MEMORY and (exactly or _is_small(n, shape)):
        return exact_newton(penalty)
    return SampledNewton()


def _is_small(n: int, shape: Shape) -> bool:
    size = shape.size
    each_row = size * (size + shape.width) / 2 + 30 * size + 200 * shape.rows**2
    return n * each_row + size**3 / 6 <= SMALL_WORK and _fits_one_tile(n, shape)


def _leaves_blas_alone(n: int, shape: Shape, execution: Execution) -> bool:
    """Whether BLAS keeps its threads. NumPy's and SciPy's spin when idle, and slow all else."""
    if shape.size >= THREADED_CHOLESKY:
        return True
    # BLAS is not used, or its products are too small for threads, so limiting them is wasted time.
    return execution is Execution.PROGRAM or n * shape.size <= UNTHREADED_ENTRIES


def _selects(penalty: Penalty) -> bool:
    """Whether it sets coefficients to zero."""
    return any(np.any(term.strength) for term in [*penalty.of(L1), *penalty.of(GroupL1)])


def _is_full_ridge(penalty: Penalty, shape: Shape) -> bool:
    return penalty.is_ridge and bool(penalty.strength(L2, shape.p).all())


def _has_few_in_use(summary: Summary, penalty: Penalty, *, kinks: bool) -> bool:
    """Whether a penalty is likely to leave so many coefficients at zero that working sets pay."""
    n, shape, _, sparse, placement = summary
    if penalty.has(Tikhonov, Custom) or not _selects(penalty):
        return False
    if needs_no_working_set(n, shape.free, kinks=kinks):
        return False
    if kinks or shape.width < WIDE_COLUMNS:
        return kinks
    if not prefers_dense(n, shape, penalty):
        return True
    return placement is Placement.MEMORY and (sparse or n < WIDE_ROWS * shape.width)


def _is_wide_ridge(summary: Summary, penalty: Penalty) -> bool:
    wide = 2 < summary.n < summary.shape.p and summary.n <= MAX_REDUCED_ROWS
    return wide and not summary.sparse and _is_full_ridge(penalty, summary.shape)


def _is_compressible(summary: Summary, traits: Traits) -> bool:
    at_hand = summary.placement is Placement.MEMORY and not summary.sparse
    return at_hand and traits.quadratic and 0 < summary.shape.p <= COMPRESSED_COLUMNS


def _is_exact(summary: Summary, traits: Traits, penalty: Penalty, *kinds: type[Term]) -> bool:
    plain = all(isinstance(term, kinds) for term in penalty.terms)
    return plain and not traits.separate and _is_compressible(summary, traits)
