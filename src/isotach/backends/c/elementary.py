"""`exp`, `log` and `pow` without branches or tables, from operations that IEEE 754 rounds exactly.

So they vectorise, and give the same bits in every lane and on every device. Lanes that hold special values
never compute with subnormal numbers, which would cost a hundred cycles each time. No plain product feeds a
plain sum, so a compiler that contracts (`fma=True`) finds nothing to change.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from isotach.backends.c.library import Helper, unsigned
from isotach.backends.c.precision import LN2, PRECISIONS
from isotach.ir.types import ITEMSIZE, DType
from isotach.schedule.steps import SMALL_EXPONENT

# Below this one, no power of a finite number overflows or underflows.
_SAFE_EXPONENT = 0.82


def _rounded(value: Fraction | float, dtype: DType) -> float:
    return float(np.dtype(dtype).type(float(value)))


def _split(value: Fraction, dtype: DType, spare_bits: int | None = None) -> tuple[float, float]:
    """`value` as a sum of two floats. The first times an integer of `spare_bits` bits can be exact."""
    if spare_bits is None:
        high = _rounded(value, dtype)
    else:
        unit = 1 << PRECISIONS[dtype].fraction_bits + 1 - spare_bits
        high = round(value * unit) / unit
    return high, _rounded(value - Fraction(high), dtype)


def _constants(dtype: DType) -> dict[str, float | str]:
    fraction, bias = PRECISIONS[dtype][:2]
    digits = fraction + 1
    ln2, ln2_rest = _split(LN2, dtype)
    # It must hold any exponent of a float, times `SMALL_EXPONENT`.
    ln2_short, ln2_short_rest = _split(LN2, dtype, _spare_bits(dtype))
    root_half = int(np.dtype(dtype).type(math.sqrt(0.5)).view(unsigned(dtype)))
    twelfth, twelfth_rest = _split(Fraction(1, 12), dtype)
    return {
        "fraction": str(fraction),
        "fraction_mask": (1 << fraction) - 1,
        "ln2": ln2,
        "ln2_rest": ln2_rest,
        "ln2_short": ln2_short,
        "ln2_short_rest": ln2_short_rest,
        "log2e": _rounded(1 / LN2, dtype),
        "twelfth": twelfth,
        "twelfth_rest": twelfth_rest,
        # Adding this rounds to a whole number, and leaves it in the low bits.
        "rounder": 1.5 * 2.0**fraction,
        "least_power": 1.5 * 2.0**fraction - (bias + digits),
        "most_power": 1.5 * 2.0**fraction + (bias + 2),
        "least_argument": _rounded(-(bias + digits) * LN2, dtype),
        "most_argument": _rounded((bias + 2) * LN2, dtype),
        "up": 2.0**digits,
        "down": 2.0**-digits,
        "twice_bias": (2 * bias << fraction) % (1 << 8 * ITEMSIZE[dtype]),
        "least_normal": 2.0 ** (1 - bias),
        "root_half": root_half,
        "root_half_to_one": (bias << fraction) - root_half,
        "whole_bits": bias + fraction << fraction,
        "normal_offset": 2.0**fraction + bias,
        "subnormal_offset": 2.0**fraction + bias + digits,
        "huge": 2.0**100,
    }


def _spare_bits(dtype: DType) -> int:
    return (PRECISIONS[dtype].bias * 2 * SMALL_EXPONENT).bit_length()


def _routine(text: str) -> Callable[[DType], Helper]:
    return lambda dtype: Helper(text, _constants(dtype))


def _polynomial(name: str) -> Callable[[DType], Helper]:
    """Even and odd terms form two chains, which halves the latency. The constant joins last, for accuracy."""

    def make(dtype: DType) -> Helper:
        constant, *rest = getattr(PRECISIONS[dtype], name).split()
        lines = []
        for chain, terms in (("odd", rest[::2]), ("even", rest[1::2])):
            lines.append(f"$T {chain} = {terms[-1]};")
            lines += [f"{chain} = $fma({chain}, square, {term});" for term in reversed(terms[:-1])]
        lines = ["$T square = x * x;", *lines, f"return $fma($fma(even, x, odd), x, {constant});"]
        return Helper("$inline $T $self($T x) {\n" + "".join(f"  {line}\n" for line in lines) + "}")

    return make


_EXP_NEAR_ZERO = """
    $inline $T $self($T r) { return $fma($fma($exp_series(r), r, 1.0), r, 1.0); }"""

# Two factors reach the subnormal numbers with one rounding. At the least power the second is exactly zero.
_SCALE = """
    /* p * 2^n, where n = power - rounder. */
    $inline $T $self($T p, $T power) {
      $T first = power < $rounder ? $down : $up;
      return p * first * $from_bits(($bits(power) << $fraction) + ($twice_bias - $bits(first)));
    }"""

_CLAMP_ARGUMENT = """
    $inline $T $self($T x) {
      x = x < $least_argument ? $least_argument : x;
      return x > $most_argument ? $most_argument : x;
    }"""

_EXP = """
    $inline $T $self($T x) {
      x = $clamp_argument(x);
      $T power = $fma(x, $log2e, $rounder), n = power - $rounder;
      return $scale($exp_near_zero($fma(n, -$ln2_rest, $fma(n, -$ln2, x))), power);
    }"""

# A positive x is 2^k (1 + f), with 1 + f between the square roots of 1/2 and 2.
_LOG_BITS = """
    $inline $U $self($T x) {
      $T factor = x < $least_normal ? $up : 1.0;
      return $bits(x * factor) + $root_half_to_one;
    }"""

_LOG_K = """
    $inline $T $self($T x) {
      $T offset = x < $least_normal ? $subnormal_offset : $normal_offset;
      return $from_bits(($log_bits(x) >> $fraction) | $whole_bits) - offset;
    }"""

_LOG_F = """
    $inline $T $self($T x) { return $from_bits(($log_bits(x) & $fraction_mask) + $root_half) - 1.0; }"""

_LOG_TAIL = """
    $inline $T $self($T x) { return $log_series($log_f(x)); }"""

_LOG = """
    $inline $T $self($T x) { return $log_end(x, $log_tail(x)); }"""

_LOG_END = """
    $inline $T $self($T x, $T series) {
      $T k = $log_k(x), f = $log_f(x);
      $T y = $fma(k, $ln2, f + $fma(f * f, series, k * $ln2_rest));
      $T special = x < 0.0 ? $nan : x;
      special = x == 0.0 ? -$inf : special;
      return $is_ordinary(x) ? y : special;
    }"""

_IS_ORDINARY = """
    /* Whether x is positive and finite. */
    $inline $B $self($T x) { return $bits(x) - 1 < $bits($inf) - 1; }"""

# The logarithm is carried in two floats, as its error is multiplied by up to the largest argument of exp.
_POW = """
    $inline $T $self($T x, $T y) {
      $T size = $fabs(x), k = $log_k(size), f = $log_f(size);
      $T t = f / $fma(f, 0.5, 1.0), q = t * t, cube = q * t, series = $atanh_series(q);
      $T t_error = $fma(f * -0.5, t, f - t) * $fma(t, -0.5, 1.0) * $fma(q, 0.2575, 1.0);
      $T cube_error = $fma($fma(t, t, -q), t, $fma(q, t, -cube));
      $T w = $fma(q, series, $twelfth), w_error = $fma(q, series, $twelfth - w) + $twelfth_rest;
      $T near = $fma(cube, w, t);
      $T low = $fma(cube, w_error, $fma(cube_error, w, $fma(k, $ln2_short_rest, t_error)));
      $T high = $fma(k, $ln2_short, near);
      low += $fma(cube, w, t - near) + ($fma(k, $ln2_short, -high) + near);
      $T special = size == 0.0 ? -$inf : size;
      high = $is_ordinary(size) ? high : special;

      $T factor = y > $huge ? $huge : y;
      factor = factor < -$huge ? -$huge : factor;
      $T product = factor * high, argument = $clamp_argument(product);
      $T error = $fma(factor, low, $fma(factor, high, -product));
      error = argument == product ? error : 0.0;
      $T power = $fma(argument, $log2e, $rounder), n = power - $rounder;
      $T result = $scale($exp_near_zero($fma(n, -$ln2, argument) + $fma(n, -$ln2_rest, error)), power);

      $T halved = y * 0.5, negated = $copysign(result, x);
      negated = $rint(halved) != halved ? negated : result;
      result = $is_ordinary(-x) ? $nan : result;
      result = $rint(y) == y ? negated : result;
      return ((y == 0.0) | (x == 1.0)) ? 1.0 : result;
    }"""

# With y log(2) split like log(2) itself, the large parts of the exponential's argument cancel exactly.
_POW_POWER = """
    $inline $T $self($T base, $T series) {
      $T k = $log_k(base), f = $log_f(base), estimate = $fma($y, $fma(f * f, series, f), k * $y_ln2);
      return $fma($fma(k, $y_ln2_rest, estimate), $log2e, $rounder);
    }"""

_POW_REST = """
    $inline $T $self($T base, $T series, $T power) {
      $T k = $log_k(base), f = $log_f(base), n = power - $rounder;
      $T small = $fma(f * f * $y, series, $fma(n, -$ln2_short_rest, k * $y_ln2_rest));
      return $fma(f, $y, $fma(n, -$ln2_short, k * $y_ln2)) + small;
    }"""

_POW_END = """
    $inline $T $self($T x, $T rest, $T power) {
      $T base = $base, p = $exp_near_zero(rest);
      $scaling
      result = base > 0.0 ? result : $nan;
      result = base == 0.0 ? $at_zero : result;
      result = $fabs(x) == $inf ? $at_infinity : result;
      return $signed;
    }"""

_SAFE_SCALING = "$T result = $from_bits($bits(p) + ($bits(power) << $fraction));"
_FULL_SCALING = """power = power < $least_power ? $least_power : power;
  power = power > $most_power ? $most_power : power;
  $T result = $scale(p, base > 0.0 ? power : $rounder);"""

# Beyond `far` either way, x is scaled by a square. The rounding errors of root and product are undone.
_INVERSE_ROOT_CUBED = """
    $inline $T $self($T x) {
      $T size = $fabs(x), shrink = size > $far ? $near : 1.0, factor = size < $near ? $far : shrink;
      $T scaled = x * (factor * factor), root = $sqrt(scaled), product = scaled * root, r = 1.0 / product;
      $T error = $fma($fma(-root, root, scaled), 0.5 * root, $fma(scaled, root, -product));
      $T result = $fma(error * r, -r, r) * (factor * factor) * factor;
      result = x == 0.0 ? $inf : result;
      return size == $inf ? 0.0 : result;
    }"""

_SHORT_POWERS = {
    0.0: "return 1.0;",
    1.0: "return x;",
    2.0: "return x * x;",
    3.0: "return x * x * x;",
    4.0: "return (x * x) * (x * x);",
    -1.0: "return 1.0 / x;",
    -0.5: "$T result = 1.0 / $fabs($sqrt(x)); return x == -$inf ? 0.0 : result;",
    0.5: "$T root = $fabs($sqrt(x)); return x == -$inf ? $inf : root;",
    1.5: "$T result = $fabs(x * $sqrt(x)); return x == -$inf ? $inf : result;",
}


def short_power(exponent: float, dtype: DType) -> Helper:
    """`pow` for one of the `SHORT_EXPONENTS`."""
    if exponent == -1.5:
        far = 2.0 ** (256 if dtype == "float64" else 40)
        return Helper(_INVERSE_ROOT_CUBED, {**_constants(dtype), "far": far, "near": 1 / far})
    return Helper(f"$inline $T $self($T x) {{ {_SHORT_POWERS[exponent]} }}")


def power_step(step: str, exponent: float, dtype: DType) -> Helper:
    """One of the steps that `isotach.schedule.steps` makes of `pow` with a small exponent."""
    y_ln2, y_ln2_rest = _split(Fraction(exponent) * LN2, dtype, _spare_bits(dtype))
    return Helper(
        {"pow_power": _POW_POWER, "pow_rest": _POW_REST, "pow_end": _POW_END}[step],
        {
            **_constants(dtype),
            "y": exponent,
            "y_ln2": y_ln2,
            "y_ln2_rest": y_ln2_rest,
            "base": "$fabs(x)" if exponent.is_integer() else "x",
            "scaling": _SAFE_SCALING if abs(exponent) < _SAFE_EXPONENT else _FULL_SCALING,
            "at_zero": 0.0 if exponent > 0 else math.inf,
            "at_infinity": math.inf if exponent > 0 else 0.0,
            "signed": "$copysign(result, x)" if exponent % 2 == 1 else "result",
        },
    )


HELPERS: dict[str, Callable[[DType], Helper]] = {
    **{f"{name}_series": _polynomial(name) for name in ("exp", "log", "atanh")},
    "exp_near_zero": _routine(_EXP_NEAR_ZERO),
    "scale": _routine(_SCALE),
    "clamp_argument": _routine(_CLAMP_ARGUMENT),
    "exp": _routine(_EXP),
    "log_bits": _routine(_LOG_BITS),
    "log_k": _routine(_LOG_K),
    "log_f": _routine(_LOG_F),
    "is_ordinary": _routine(_IS_ORDINARY),
    "log_tail": _routine(_LOG_TAIL),
    "log_end": _routine(_LOG_END),
    "log": _routine(_LOG),
    "pow": _routine(_POW),
}
