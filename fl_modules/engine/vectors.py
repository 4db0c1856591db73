"""Short vectors held in registers, for Numba, which would take such short loops one value at a time.

LLVM fits them to whatever instructions the CPU has. Nothing here checks bounds. Numba's cache does
not notice edits to this file: after one, touch the files that use it.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # its stubs mistake the typing context for an argument


class _Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: _Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """`array[start:][:count]`, where the count is a constant."""
    vector = _Vector(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, vector), align=1)

    return vector(array, start, count), generate


@intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, vector), align=1)

    return types.none(array, start, vector), generate


@intrinsic
def add_scaled(typing: Any, total: Any, scale: Any, vector: Any) -> Any:
    """`total + scale * vector`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(arguments[0].type(ir.Undefined), arguments[1], ir.IntType(32)(0))
        scales = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), total.count)(None))
        return builder.fadd(arguments[0], builder.fmul(scales, arguments[2], flags=["contract"]), flags=["contract"])

    return total(total, scale, vector), generate


@intrinsic
def largest(typing: Any, vectors: Any) -> Any:
    """Lane by lane, the largest of a tuple of vectors, and as a byte which it is. NaN wins, and else the first."""
    result = types.Tuple([vectors.dtype, _Vector(types.uint8, vectors.dtype.count)])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        best, *others = (builder.extract_value(arguments[0], place) for place in range(vectors.count))
        numbers = context.get_value_type(result[1])
        winners = numbers([0] * numbers.count)
        for number, other in enumerate(others, 1):
            wins = builder.or_(builder.fcmp_ordered(">", other, best), builder.fcmp_unordered("uno", other, other))
            best = builder.select(wins, other, best)
            winners = builder.select(wins, numbers([number] * numbers.count), winners)
        return context.make_tuple(builder, result, [best, winners])

    return result(vectors), generate
