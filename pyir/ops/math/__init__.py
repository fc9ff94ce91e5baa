"""The transcendental functions, and others that are a formula in plainer ops."""

from pyir.ops.math import error, exponential, hyperbolic, powers, random, remainder, trigonometric  # noqa: F401
