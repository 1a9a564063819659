"""A numba value that holds `WIDTH` doubles in vector registers.

A loop over an array keeps its running sums in memory. One vector value stays in registers from
the first product to the exponential, and LLVM cuts it to whatever width the processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Its type hints miss that numba passes the first argument.

WIDTH = 64
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)


class LanesType(types.Type):
    pass


_LANES = LanesType("svdd_lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, _DOUBLES)


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _DOUBLES:
        return value
    first = builder.insert_element(_DOUBLES(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _DOUBLES.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array.flat[start : start + WIDTH]` of a C-ordered array of doubles, unchecked."""
    return _LANES(array, types.intp), lambda context, builder, signature, args: builder.load(
        _address(context, builder, signature, args), align=8
    )


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """The number in every lane."""
    return _LANES(types.float64), lambda context, builder, _, args: _spread(builder, args[0])


@intrinsic
def any_above(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", *(_spread(builder, value) for value in args))
        reduce = ir.FunctionType(ir.IntType(1), [above.type])
        name = f"llvm.vector.reduce.or.v{WIDTH}i1"
        return builder.call(get_or_insert_function(builder.module, reduce, name), [above])

    return types.boolean(left, right), emit


def _lanewise(instruction: Any) -> Any:
    """An operation on two operands, each either lanes or a double."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _LANES(left, right), lambda context, builder, _, args: instruction(
            builder, *(_spread(builder, value) for value in args)
        )

    return apply


def _overload(symbol: Any, name: str) -> None:
    # "contract" fuses a product with a sum and, unlike fast math, reorders nothing.
    apply = _lanewise(lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"]))

    @overload(symbol, strict=False)
    def _(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")

# A NaN on the left gives the right operand.
larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@_lanewise
def add_to_exponent(builder: Any, value: Any, power: Any) -> Any:
    """`value` times two to the integer that lies in the low bits of `power`."""
    shifted = builder.shl(builder.bitcast(power, _INTEGERS), _INTEGERS([52] * WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(value, _INTEGERS), shifted), _DOUBLES)
