"""A fit to a Parquet file, read afresh at each pass: ``python examples/parquet.py [ROWS]``.

The default is 1 million rows. The memory that it takes is the same for any more.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import jaxlin as jl

ROWS, GROUP_ROWS = int(sys.argv[1]) if sys.argv[1:] else 1_000_000, 100_000
FEATURES, TRUTH = [f"x{j}" for j in range(20)], np.linspace(-1, 1, 20)


def write(path):
    rng, schema = np.random.default_rng(0), pa.schema(dict.fromkeys([*FEATURES, "y"], pa.float64()))
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for _ in range(ROWS // GROUP_ROWS):
            X = rng.normal(size=(len(FEATURES), GROUP_ROWS))
            y = 1.0 * (TRUTH @ X + rng.logistic(size=GROUP_ROWS) > 0)
            writer.write_table(pa.table([*X, y], schema=schema))


with tempfile.TemporaryDirectory() as folder:
    write(path := Path(folder, "data.parquet"))

    def blocks():
        with pq.ParquetFile(path) as file:
            for group in map(file.read_row_group, range(file.num_row_groups)):
                yield group.select(FEATURES), group["y"].to_numpy()

    fit = jl.fit(jl.logistic01 + jl.l1(10), jl.Batches(blocks), progress=True)

print(fit)
print(f"no coefficient is further than {abs(fit.coef - TRUTH).max():.3f} from the truth")
