"""Products of small float32 matrices, for the discriminator's second convolution.

BLAS first copies both matrices into packed buffers, which at 75 x 32 x 64 takes a third of its time. Here a
tile of the result stays in vector registers, and the matrices are read where they lie. `np.dot` is the plain
twin.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .compiled import bare_njit, intrinsic

#: A tile fills eight of AVX2's sixteen registers, enough to hide the latency of two multiply-adds a cycle.
_ROWS, _COLUMNS = 4, 16


@intrinsic
def _tile(_context: Any, a: Any, b: Any, out: Any, _rows: Any, _column: Any, _add: Any) -> Any:
    """`product` for a tuple of rows, and for the columns from `column` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, lanes = (ir.VectorType(kind, _COLUMNS) for kind in (ir.FloatType(), ir.IntType(32)))
        kinds, rows, (column, add) = signature.args[:3], cgutils.unpack_tuple(builder, args[3]), args[4:]
        arrays = [
            context.make_array(kind)(context, builder, arg) for kind, arg in zip(kinds, args, strict=False)
        ]

        def address(matrix: int, row: Any, column: Any, kind: Any = vector) -> Any:
            at = cgutils.get_item_pointer(context, builder, kinds[matrix], arrays[matrix], [row, column])
            return builder.bitcast(at, kind.as_pointer())

        starts = [
            builder.select(add, builder.load(address(2, row, column), align=4), vector(None)) for row in rows
        ]
        sums = [cgutils.alloca_once_value(builder, start) for start in starts]
        with cgutils.for_range(builder, builder.extract_value(arrays[1].shape, 0)) as loop:
            right = builder.load(address(1, loop.index, column), align=4)
            for row, total in zip(rows, sums, strict=True):
                left = builder.load(address(0, row, loop.index, ir.FloatType()))
                left = builder.insert_element(vector(None), left, ir.IntType(32)(0))
                term = builder.fmul(builder.shuffle_vector(left, left, lanes(None)), right, flags=["fast"])
                builder.store(builder.fadd(builder.load(total), term, flags=["fast"]), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), address(2, row, column), align=4)

    return types.void(a, b, out, types.UniTuple(types.intp, _ROWS), types.intp, types.boolean), generate


@bare_njit()
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, add: bool) -> None:
    """Write `a @ b` into `out`, or add it. `b` and `out` have contiguous rows, of a multiple of 16 values."""
    last = len(out) - 1
    for i in range(0, len(out), _ROWS):
        # Past the end, the last row is computed again, to the same values.
        rows = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for column in range(0, out.shape[1], _COLUMNS):
            _tile(a, b, out, rows, column, add)
