"""The CPU instructions behind lanes.py, as LLVM vectors, which LLVM fits to any processor."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from kdstore.kernels.jit import lanes
from kdstore.kernels.jit.lanes import LANES

I32, I64 = ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(ir.DoubleType(), LANES)
LANE_NUMBERS = ir.Constant(ir.VectorType(I64, LANES), list(range(LANES)))


class LanesType(types.Type):
    vector = VECTOR


class IntLanesType(LanesType):
    vector = ir.VectorType(I64, LANES)


@register_model(LanesType)
@register_model(IntLanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


Lanes, IntLanes = LanesType("Lanes"), IntLanesType("IntLanes")
Int, Float = types.Integer, types.Float


def instruction(function: Any, result: Any, *takes: Any) -> Callable[[Any], Any]:
    """Compile `function(*takes)` by the decorated `emit(builder, *values)`.

    `result` is a type, or a function of the arguments' types.
    Integers arrive as int64, and an array as (address of its data, its Numba element type).
    """

    def register(emit: Any) -> Any:
        def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
            given = [arg for arg in (a, b, c, d) if arg is not None]
            fits = len(given) == len(takes) and all(map(isinstance, given, takes))
            if not fits:
                return None
            return result if isinstance(result, types.Type) else result(*given)

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = []
            for kind, value in zip(signature.args, args, strict=True):
                if isinstance(kind, types.Array):
                    value = context.make_array(kind)(context, builder, value).data, kind.dtype
                elif isinstance(kind, Int):
                    value = context.cast(builder, value, kind, types.int64)
                values.append(value)
            value = emit(builder, *values)
            return context.get_dummy_value() if result is types.none else value

        type_callable(function)(lambda context: typer)
        lower_builtin(function, *takes)(lower)
        return emit

    return register


def lanes_of(kind: Any, *_: Any) -> Any:
    """The lanes that go with a number, an array or other lanes."""
    whole = isinstance(kind, Int | IntLanesType) or getattr(kind, "dtype", None) == types.int64
    return IntLanes if whole else Lanes


def shuffle(builder: Any, vector: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(I32, LANES), picks))


@instruction(lanes.splat, lanes_of, types.Number)
def splat(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, value, I32(0)), [0] * LANES)


def address(builder: Any, array: Any, at: Any) -> Any:
    vector = ir.VectorType(array[0].type.pointee, LANES)
    return builder.bitcast(builder.gep(array[0], [at]), vector.as_pointer())


@instruction(lanes.load, lanes_of, types.Array, Int)
def load(builder: Any, array: Any, at: Any) -> Any:
    value = builder.load(address(builder, array, at), align=1)
    if array[1] in (types.float64, types.int64):
        return value
    return (builder.fpext if array[1] == types.float32 else builder.uitofp)(value, VECTOR)


@instruction(lanes.store, types.none, types.Array, Int, LanesType)
def store(builder: Any, array: Any, at: Any, value: Any) -> None:
    builder.store(value, address(builder, array, at), align=1)


@instruction(lanes.first, Lanes, LanesType, Int)
def first(builder: Any, value: Any, count: Any) -> Any:
    kept = builder.icmp_signed("<", LANE_NUMBERS, splat(builder, count))
    return builder.select(kept, value, ir.Constant(VECTOR, [float("inf")] * LANES))


@instruction(lanes.larger, types.float64, Float, Float)
@instruction(lanes.larger, Lanes, LanesType, LanesType)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@instruction(lanes.smaller, types.float64, Float, Float)
@instruction(lanes.smaller, Lanes, LanesType, LanesType)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@instruction(lanes.pick, lambda mask, yes, no: yes, Int, LanesType, LanesType)
def pick(builder: Any, mask: Any, yes: Any, no: Any) -> Any:
    bits = builder.trunc(mask, ir.IntType(LANES))
    return builder.select(builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES)), yes, no)


@instruction(lanes.shifted, lanes_of, LanesType, types.Number)
def shifted(builder: Any, value: Any, carry: Any) -> Any:
    moved = shuffle(builder, value, [0, *range(LANES - 1)])
    return builder.insert_element(moved, carry, I32(0))


def across(combine: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        for half in (8, 4, 2, 1):
            other = shuffle(builder, value, [lane ^ half for lane in range(LANES)])
            value = combine(builder, value, other)
        return builder.extract_element(value, I32(0))

    return emit


def comparison(sign: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        compare = builder.fcmp_ordered if a.type == VECTOR else builder.icmp_signed
        flags = compare(sign, a, splat(builder, b))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), I64)

    return emit


def arithmetic(operation: Any) -> Any:
    return lambda builder, a, b: operation(builder, a, splat(builder, b))


instruction(lanes.least, types.float64, LanesType)(across(smaller))
instruction(lanes.lane_sum, types.float64, LanesType)(across(ir.IRBuilder.fadd))
for _function, _sign in [(lanes.at_most, "<="), (lanes.at_least, ">="), (lanes.above, ">")]:
    instruction(_function, types.int64, LanesType, types.Number)(comparison(_sign))
instruction(lanes.count_bits, types.int64, Int)(ir.IRBuilder.ctpop)
for _operator, _operation in [
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
    (operator.truediv, ir.IRBuilder.fdiv),
]:
    for _right in (LanesType, Float):
        instruction(_operator, Lanes, LanesType, _right)(arithmetic(_operation))


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@instruction(abs, Lanes, LanesType)
def absolute(builder: Any, value: Any) -> Any:
    return call(builder, f"llvm.fabs.v{LANES}f64", VECTOR, value)


@instruction(lanes.lowest_bit, types.int64, Int)
def lowest_bit(builder: Any, mask: Any) -> Any:
    return builder.cttz(mask, cgutils.true_bit)


instruction(lanes.assume, types.none, types.Boolean)(ir.IRBuilder.assume)


@instruction(lanes.prefetch, types.none, types.Array, Int)
def prefetch(builder: Any, array: Any, at: Any) -> None:
    where = builder.bitcast(builder.gep(array[0], [at]), cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), where, I32(0), I32(3), I32(1))
