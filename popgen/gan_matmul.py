"""The matrix products of the discriminator's second convolution, skipping zeros.

After the ReLU, about four in ten of its inputs are zero, and after pooling most of its outputs' gradients.
A row is one LLVM vector, which stays in registers. `np.dot` is the plain twin.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .compiled import bare_njit, intrinsic
from .gan_network import FILTERS_1, FILTERS_2


class _Matrix:
    """Generates the code that reads and writes the rows of a contiguous float32 matrix."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any, width: int) -> None:
        self.builder, self.width = builder, width
        self.vector = ir.VectorType(ir.FloatType(), width)
        self._data = builder.bitcast(
            context.make_array(kind)(context, builder, value).data, self.vector.as_pointer()
        )

    def load(self, row: Any) -> Any:
        return self.builder.load(self.builder.gep(self._data, [row]), align=4)

    def store(self, row: Any, values: Any) -> None:
        self.builder.store(values, self.builder.gep(self._data, [row]), align=4)

    @contextmanager
    def nonzeros(self, row: Any) -> Iterator[tuple[Any, Any]]:
        """A loop over the columns and values of a row's entries that are not zero."""
        builder, word = self.builder, ir.IntType(self.width)
        marks = builder.bitcast(builder.fcmp_unordered("!=", self.load(row), self.vector(None)), word)
        entries = builder.bitcast(builder.gep(self._data, [row]), ir.FloatType().as_pointer())
        left = cgutils.alloca_once_value(builder, marks)
        with cgutils.for_range(builder, builder.ctpop(marks)):
            marks = builder.load(left)
            builder.store(builder.and_(marks, builder.sub(marks, word(1))), left)
            column = builder.cttz(marks, cgutils.true_bit)
            yield column, builder.load(builder.gep(entries, [column]))


def _add_multiple(builder: Any, total: Any, factor: Any, values: Any) -> Any:
    factor = builder.insert_element(values.type(None), factor, ir.IntType(32)(0))
    factor = builder.shuffle_vector(factor, factor, ir.VectorType(ir.IntType(32), values.type.count)(None))
    return builder.fadd(total, builder.fmul(factor, values, flags=["fast"]), flags=["fast"])


@intrinsic
def _row(_context: Any, x: Any, kernel: Any, out: Any, _i: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        widths, i = (FILTERS_1, FILTERS_2, FILTERS_2), args[-1]
        x, kernel, out = (
            _Matrix(context, builder, *each) for each in zip(signature.args, args, widths, strict=False)
        )
        total = cgutils.alloca_once_value(builder, out.vector(None))
        with x.nonzeros(i) as (column, value):
            builder.store(_add_multiple(builder, builder.load(total), value, kernel.load(column)), total)
        out.store(i, builder.load(total))

    return types.void(x, kernel, out, types.intp), generate


@intrinsic
def _row_back(_context: Any, x: Any, kernel: Any, d_out: Any, d_x: Any, d_kernel: Any, _i: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        widths, i = (FILTERS_1, FILTERS_1, FILTERS_2, FILTERS_1, FILTERS_1), args[-1]
        x, kernel, d_out, d_x, d_kernel = (
            _Matrix(context, builder, *each) for each in zip(signature.args, args, widths, strict=False)
        )
        inputs, total = x.load(i), cgutils.alloca_once_value(builder, d_x.load(i))
        with d_out.nonzeros(i) as (column, slope):
            builder.store(_add_multiple(builder, builder.load(total), slope, kernel.load(column)), total)
            d_kernel.store(column, _add_multiple(builder, d_kernel.load(column), slope, inputs))
        d_x.store(i, builder.load(total))

    return types.void(x, kernel, d_out, d_x, d_kernel, types.intp), generate


@bare_njit()
def product(x: np.ndarray, kernel: np.ndarray, out: np.ndarray) -> None:
    """Write `x @ kernel` into `out`. The kernel is (FILTERS_1, FILTERS_2), and all arrays are contiguous."""
    for i in range(len(x)):
        _row(x, kernel, out, i)


@bare_njit()
def product_back(
    x: np.ndarray, kernel: np.ndarray, d_out: np.ndarray, d_x: np.ndarray, d_kernel: np.ndarray
) -> None:
    """Add the gradients of `product` to `d_x` and `d_kernel`. The kernel and its gradient are transposed."""
    for i in range(len(x)):
        _row_back(x, kernel, d_out, d_x, d_kernel, i)
