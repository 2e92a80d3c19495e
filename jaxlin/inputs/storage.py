"""Whether X is stored sparsely. That is settled as it is read, and the plan then goes by it."""

SMALL_ENTRIES = 500_000  # a matrix with no more than these, zeros included, is quicker when dense
FULL = 0.5  # with this share stored, it takes about as much memory either way
NARROW_BLOCK = 16  # columns
# Coding is sparse if it gives over this many columns, and this many more for each of the frame's.
CODED_COLUMNS, CODED_RATIO = 200, 4


def keeps_matrix_sparse(n: int, p: int, stored: int) -> bool:
    return n * p > SMALL_ENTRIES and stored <= FULL * n * p


def keeps_blocks_sparse(p: int) -> bool:
    """A stream's first block decides for all, before the number of rows is known."""
    return p > NARROW_BLOCK


def codes_frame_sparsely(p: int, dense_columns: int) -> bool:
    """``p`` is the width once it is coded, and the frame stores so many columns in full."""
    return p > CODED_COLUMNS + CODED_RATIO * dense_columns
