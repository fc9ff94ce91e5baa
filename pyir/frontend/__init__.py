"""What takes arrays and gives arrays: tracing behind `pyir.jit`, and the GEMM front door."""
