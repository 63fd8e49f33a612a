"""Helpers for the arithmetic that C lacks, leaves undefined, or traps on.

They choose between values that are already computed, one choice to a statement, so that loops vectorise.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from isotach.backends.c.dialect import C, Dialect
from isotach.backends.c.library import Helper
from isotach.ir import Expr
from isotach.ir.types import FLOATS, ITEMSIZE, SIGNED, DType, integer_limits

# AVX2 cannot convert between 64-bit integers and floats, and compilers give up on the whole loop.
_LACKS_WIDE_CONVERSIONS = "#if defined(__AVX2__) && !defined(__AVX512DQ__)"
_LARGEST_DIVISOR = 1 << 20


def _fixed(text: str) -> Callable[[DType], Helper]:
    return lambda dtype: Helper(text, {"top_bit": str(8 * ITEMSIZE[dtype] - 1)})


def _extreme(symbol: str) -> Callable[[DType], Helper]:
    # The first line is x86's own instruction, and with AVX-512 the second is only a mask on it.
    return _fixed(f"""
        $inline $T $self($T a, $T b) {{
          $T extreme = a {symbol} b ? a : b;
          return a == a ? extreme : a;
        }}""")


_FLOAT_FLOORDIV = """
    $inline $T $self($T a, $T b) {
      $T rest = $fmod(a, b), exact = (a - rest) / b, plain = a / b;
      exact -= ((rest != 0.0) & ((b < 0.0) != (rest < 0.0))) ? 1.0 : 0.0;
      $T whole = $floor(exact), zero = $copysign(0.0, plain);
      whole += exact - whole > 0.5 ? 1.0 : 0.0;
      whole = exact != 0.0 ? whole : zero;
      return b != 0.0 ? whole : plain;
    }"""

_FLOAT_MOD = """
    $inline $T $self($T a, $T b) {
      $T rest = $fmod(a, b), moved = rest + b, zero = $copysign(0.0, b);
      moved = (b < 0.0) != (rest < 0.0) ? moved : rest;
      return rest != 0.0 ? moved : zero;
    }"""


def _floordiv(dtype: DType, dialect: Dialect) -> Helper:
    if dtype in FLOATS:
        return Helper(_FLOAT_FLOORDIV)
    # No processor divides vectors of integers, but doubles divide those of 32 bits exactly.
    if dialect is C and ITEMSIZE[dtype] < 8:
        quotient = f"({'$T' if dtype == 'uint32' else 'int'})$floor((double)a / (double)safe)"
    elif dtype in SIGNED:
        quotient = "a / safe - ((a % safe != 0) & ((a ^ safe) < 0))"
    else:
        quotient = "a / safe"
    return Helper(
        """
        $inline $T $self($T a, $T b) {
          $B trivial = $trivial;
          $T safe = trivial ? ($T)1 : b, product = ($T)(($W)a * ($W)b);
          $T quotient = ($T)($quotient);
          return trivial ? product : quotient;
        }""",
        {"trivial": "(b == 0) | (b == -1)" if dtype in SIGNED else "b == 0", "quotient": quotient},
    )


def _mod(dtype: DType) -> Helper:
    if dtype in FLOATS:
        return Helper(_FLOAT_MOD)
    return Helper("""
        $inline $T $self($T a, $T b) {
          $T rest = ($T)(($W)a - ($W)$floordiv(a, b) * ($W)b);
          return b == 0 ? ($T)0 : rest;
        }""")


def _powi(dtype: DType) -> Helper:
    if dtype in FLOATS:
        kind, inverse = "$T", "1.0 / result"
    else:
        kind, inverse = (
            "$W",
            f"({'(base == 1) | (base == -1)' if dtype in SIGNED else 'base == 1'}) ? result : 0",
        )
    return Helper(
        """
        $inline $T $self($T base, unsigned long exponent, $B negative) {
          $kind result = 1, square = ($kind)base;
          for (exponent = negative ? 0 - exponent : exponent; exponent; exponent >>= 1) {
            if (exponent & 1) result *= square;
            square *= square;
          }
          return ($T)(negative ? ($inverse) : result);
        }""",
        {"kind": kind, "inverse": inverse},
    )


def _shift_right(dtype: DType) -> Helper:
    beyond = "a >> $top_bit" if dtype in SIGNED else "0"
    return _fixed(f"""
        $inline $T $self($T a, $T count) {{
          $T shifted = ($T)(a >> (count & $top_bit)), beyond = ($T)({beyond});
          return ($U)count <= $top_bit ? shifted : beyond;
        }}""")(dtype)


def is_small_divisor(value: Expr) -> bool:
    """Whether `divide` takes it. A power of two needs no help."""
    if value.op != "const" or value.dtype != "float64" or not 2 < value.value < _LARGEST_DIVISOR:
        return False
    return bool(value.value.is_integer() and int(value.value).bit_count() > 1)


def divide(divisor: int) -> Helper:
    """The correctly rounded quotient, without the divider, which takes up to eight times as long.

    The estimate's excess is exact. A quotient lies 1/(4 divisor) of a unit or more from a tie, which is far
    more than the correction's error. Only a subnormal one can be a tie, and only if the divisor is even; then
    the correction is first rounded at a larger scale, which makes it exact. `min` keeps infinity from NaN.
    """
    scale = 1.0 if divisor % 2 else 256.0 * _LARGEST_DIVISOR
    return Helper(
        """
        $inline $T $self($T x) {
          #if defined(__FMA__) || defined(__aarch64__)
          $T estimate = x * $inverse, excess = $fma(estimate, $divisor, -x)$scaling;
          excess = excess < $largest ? excess : $largest;
          return $fma(-excess, $factor, estimate);
          #else
          return x / $divisor;
          #endif
        }""",
        {
            "divisor": float(divisor),
            "inverse": 1 / divisor,
            "scaling": "" if divisor % 2 else " * $scaled_inverse",
            "scaled_inverse": scale / divisor,
            "factor": 1 / divisor if divisor % 2 else 1 / scale,
            "largest": float(np.finfo(np.float64).max),
        },
    )


def float_to_integer(source: DType, target: DType, dialect: Dialect) -> Helper:
    low, high = integer_limits(target)
    number = np.dtype(source).type
    highest = float(number(high))
    clamp = "return whole;"
    if highest > high:
        highest = float(np.nextafter(number(high), number(0)))
        clamp = "return x > $highest ? $high : whole;"
    convert = "$result whole = ($result)safe;"
    if dialect is C and ITEMSIZE[target] == 8:
        convert = _WIDE_FROM_FLOAT
    # Fractions become 0 like NaN, as gcc 12 turns a conversion there and back into `trunc`, which gives -0.0.
    return Helper(
        """
        $inline $result $self($T x) {
          $T safe = $fabs(x) >= 1.0 ? x : 0.0;
          safe = safe > $lowest ? safe : $lowest;
          safe = safe < $highest ? safe : $highest;
          $convert
          $clamp
        }""",
        {
            "result": dialect.type(target),
            "lowest": float(low),
            "highest": highest,
            "high": dialect.literal(high, target),
            "convert": convert,
            "clamp": clamp,
        },
    )


# Adding a large power of two leaves a small whole number in the low bits of a double.
_WIDE_FROM_FLOAT = f"""{_LACKS_WIDE_CONVERSIONS}
  double all = __builtin_trunc(safe), upper = __builtin_floor(all * 0x1p-32);
  union {{ double f; unsigned long u; }} high = {{upper + 0x3p51}}, low = {{all - upper * 0x1p32 + 0x1p52}};
  $result whole = ($result)((high.u << 32) | (low.u & 0xffffffffUL));
  #else
  $result whole = ($result)safe;
  #endif"""


def wide_to_float(source: DType, target: DType) -> Helper:
    """A 64-bit integer as a float, for the C dialect."""
    # Bits that a double would drop leave a mark, so that the value is rounded to `float32` only once.
    mark = """unsigned long marked = (bits | ((bits & 2047) + 2047)) & ~2047UL;
    bits = (bits + $half_exact) >> 53 ? marked : bits;
    """
    return Helper(
        f"""
        $inline $result $self($T n) {{
          {_LACKS_WIDE_CONVERSIONS}
          unsigned long bits = (unsigned long)n;
          $mark
          union {{ unsigned long u; double f; }} high = {{(bits >> 32) ^ $high_bits}};
          union {{ unsigned long u; double f; }} low = {{(bits & 0xffffffffUL) | 0x4330000000000000UL}};
          return ($result)((high.f - $offset) + low.f);
          #else
          return ($result)n;
          #endif
        }}""",
        {
            "result": C.type(target),
            "mark": mark.strip()
            if target == "float32"
            else "/* Each half is exact; only their sum rounds. */",
            "half_exact": 1 << 52 if source in SIGNED else 0,
            "high_bits": "0x4530000080000000UL" if source in SIGNED else "0x4530000000000000UL",
            "offset": "(0x1p84 + 0x1p63 + 0x1p52)" if source in SIGNED else "(0x1p84 + 0x1p52)",
        },
    )


def helpers(dialect: Dialect) -> dict[str, Callable[[DType], Helper]]:
    return {
        "bits": _fixed("$inline $U $self($T x) { union { $T f; $U u; } both = {x}; return both.u; }"),
        "from_bits": _fixed("$inline $T $self($U x) { union { $U u; $T f; } both = {x}; return both.f; }"),
        "min": _extreme("<"),
        "max": _extreme(">"),
        "floordiv": lambda dtype: _floordiv(dtype, dialect),
        "mod": _mod,
        "powi": _powi,
        "shl": _fixed("""
            $inline $T $self($T a, $T count) {
              $T shifted = ($T)(($W)a << (count & $top_bit));
              return ($U)count <= $top_bit ? shifted : ($T)0;
            }"""),
        "shr": _shift_right,
    }
