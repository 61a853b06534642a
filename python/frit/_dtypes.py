"""frit's dtypes, and what other libraries call them."""

from frit._core import DType

FLOATING = (DType.f16, DType.bf16, DType.f32, DType.f64)

DTYPE_NAMED = {
    "bool": DType.boolean,
    "uint8": DType.u8,
    "int8": DType.i8,
    "int32": DType.i32,
    "int64": DType.i64,
    "float16": DType.f16,
    "bfloat16": DType.bf16,
    "float32": DType.f32,
    "float64": DType.f64,
}
