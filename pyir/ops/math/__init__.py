"""The transcendental functions, and others that are a formula in plainer ops."""

from pyir.ops.math import error, exponential, hyperbolic, philox, powers, remainder, trigonometric  # noqa: F401
