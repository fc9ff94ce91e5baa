"""The one GEMM. `program` is its tile code, `tiles` chooses sizes, and `build` fixes what is compiled in.

Its faces are `call` for `kernels.gemm`, `formula` with `walk` and `stages` for jit, and `pyir.helpers.gemm`.
"""
