"""The simulator: NumPy over many blocks at once, with checks."""
