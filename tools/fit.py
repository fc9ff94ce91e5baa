"""Fit the polynomials of the math ops, and write them to pyir/ops/math/fitted.py.

Each interpolates its function at Chebyshev's nodes, in 60 digits, which is within a fraction of a bit of the best.
"""

import subprocess
import textwrap
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

FITTED = Path(__file__).parents[1] / "pyir" / "ops" / "math" / "fitted.py"
HEAD = '''"""Written by tools/fit.py. A pair is for f32 and for f64; a polynomial starts with its highest power."""

from fractions import Fraction
'''
ERFC_END, ERFC_CENTRE = (10.25, 27.5), (2.0, 4.0)
LARGEST_ANGLE = 0.82  # a little over π/4, as the quadrant comes from a rounded product


def fit(function, low, high, count, dtype):
    coefficients = mp.chebyfit(function, [mpf(low), mpf(high)], count)
    return tuple(float(str(dtype(float(coefficient)))) for coefficient in coefficients)


def both(function, high, counts):
    """Fits in z = x², from 0 to `high`."""
    widths = zip(counts, (np.float32, np.float64), strict=True)
    return tuple(fit(lambda z: function(mp.sqrt(z)), 1e-20, high**2, count, dtype) for count, dtype in widths)


def erfc(end, centre, count, dtype):
    def flat(t):
        x = centre * (1 + t) / (1 - t)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    return fit(flat, -1, (end - centre) / (end + centre), count, dtype)


def fraction(number, bits):
    digits = f"{int(mp.ldexp(number, bits)):x}"
    lines = "\n".join(f'"{digits[start : start + 96]}"' for start in range(0, len(digits), 96))
    return f"Fraction(int({lines}, 16), 2**{bits})"


def main():
    mp.prec = 1400
    constants = {"PI": fraction(mp.pi, 1344), "LN2": fraction(mp.ln2, 128), "LOG10_E": fraction(1 / mp.ln10, 128)}
    mp.dps = 60
    tables = [
        ("SIN", "(sin x - x) / x³, in x²", both(lambda x: (mp.sin(x) - x) / x**3, LARGEST_ANGLE, (3, 7))),
        (
            "COS",
            "(cos x - 1 + x²/2) / x⁴, in x²",
            both(lambda x: (mp.cos(x) - 1 + x * x / 2) / x**4, LARGEST_ANGLE, (3, 6)),
        ),
        ("ASIN", "(asin x - x) / x³, in x², for x up to 1/2", both(lambda x: (mp.asin(x) - x) / x**3, 0.5, (5, 13))),
        ("ATAN", "(atan x - x) / x³, in x², for x up to 1", both(lambda x: (mp.atan(x) - x) / x**3, 1, (9, 21))),
        ("ERF", "erf(x) / x - 1, in x², for x up to 1", both(lambda x: mp.erf(x) / x - 1, 1, (7, 12))),
        ("LOG2_ERFC", "For f32, from 1 to 4", fit(lambda x: mp.log(mp.erfc(x), 2), 1, 4, 9, np.float32)),
        ("ERFC_END", "Past it erfc rounds to zero", ERFC_END),
        ("ERFC_CENTRE", "The c below", ERFC_CENTRE),
        (
            "ERFC",
            "(1 + 2x) e^(x²) erfc x, in (x - c) / (x + c)",
            tuple(map(erfc, ERFC_END, ERFC_CENTRE, (11, 23), (np.float32, np.float64))),
        ),
        ("CBRT", "A first guess, from 1 to 8", fit(mp.cbrt, 1, 8, 5, np.float32)),
    ]
    lines = [HEAD, *[f"{name} = {text}" for name, text in constants.items()], "# fmt: off"]
    for name, comment, table in tables:
        lines += [f"# {comment}", textwrap.fill(f"{name} = {table}", 120, subsequent_indent="    ")]
    FITTED.write_text("\n".join(lines) + "\n")
    subprocess.run(["ruff", "format", "-q", FITTED], check=True)


if __name__ == "__main__":
    main()
