"""Rows of trigonometric functions: mostly in vectors, and yet with the maths library's bits.

A vector loop finds each result to about 1/200 of a unit in the last place. glibc's results are within 0.55
units, so they are the correctly rounded ones unless the true value lies within 0.05 of a tie. The loop leaves
a NaN where that may be so, or where the argument is extreme, and the library is called for those points
alone: about one in eight. With any other library, it is called for all.
"""

from __future__ import annotations

from fractions import Fraction
from math import factorial

from isotach.backends.c import C
from isotach.backends.c.precision import HALF_PI, TRIGONOMETRIC_TAILS
from isotach.ir.types import DType
from isotach.schedule.pieces import PIECE

# How near a tie, in units of the last place, the library's error and this one's could change the rounding.
_DOUBT = 0.05 + 0.01
_SINGLE_DOUBT = 0.061 + 0.004


def _parts(value: Fraction, count: int = 2) -> list[float]:
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(value - sum(map(Fraction, parts))))
    return parts


def _coefficients(name: str, first: Fraction, second: Fraction) -> list[float]:
    return [*_parts(first), *_parts(second), *map(float, TRIGONOMETRIC_TAILS[name].split())]


_SINE = _coefficients("sin", Fraction(-1, factorial(3)), Fraction(1, factorial(5)))
_COSINE = _coefficients("cos", Fraction(-1, factorial(2)), Fraction(1, factorial(4)))
_ARCTANGENT = _coefficients("atan", Fraction(-1, 3), Fraction(1, 5))
_QUARTER_TURN = _parts(HALF_PI, 3)


def _series(coefficients: list[str], prelude: str = "") -> str:
    """`v + v_low` = 1 + c1 z + c2 z^2 + ..., for z = (r + r_low)^2. The last steps keep their errors."""
    c1, c1_low, c2, c2_low, *tail = coefficients
    horner = "".join(f"    q = FMA(q, z, {term});\n" for term in reversed(tail[:-1]))
    return f"""\
  EACH {{
    {prelude}double z = r[n] * r[n], q = {tail[-1]};
{horner}\
    v[n] = q;
  }}
  EACH {{
    {prelude}double z = r[n] * r[n], z_low = FMA(r[n] + r[n], r_low[n], FMA(r[n], r[n], -z)), q = v[n];
    double c1 = {c1}, c2 = {c2};
    double u = FMA(z, q, c2), u_low = FMA(z_low, q, FMA(z, q, c2 - u) + {c2_low});
    double w = FMA(z, u, c1), w_low = FMA(z, u, c1 - w) + FMA(z, u_low, FMA(z_low, u, {c1_low}));
    v[n] = FMA(z, w, 1.0), v_low[n] = FMA(z, w, 1.0 - v[n]) + FMA(z, w_low, z_low * w);
  }}"""


# The work is spread over several loops, as one long chain would leave the processor idle. A product that
# must be rounded on its own is written as an FMA, which a contracting compiler leaves alone.
_COMMON = f"""\
#define FMA __builtin_fma
#define SIGN(x) __builtin_copysign(1.0, x)
#define UNSURE __builtin_nan("")
#define EACH _Pragma("omp simd") for (long n = 0; n < count; n++)
#define PIECE(name) name[{PIECE}] __attribute__((aligned(64)))
#if defined(__linux__) && (defined(__FMA__) || defined(__aarch64__))
const char *gnu_get_libc_version(void) __attribute__((weak));
#define KNOWN_LIBRARY (gnu_get_libc_version != 0)
#else
#define KNOWN_LIBRARY 0
#endif
typedef union {{ double f; unsigned long u; }} both_ways;
static inline __attribute__((always_inline)) double if_sure(double high, double low) {{
  double sum = high + low, rest = (high - sum) + low;
  return FMA(rest, {0.5 / (0.5 - _DOUBT)!r}, sum) == sum ? sum : UNSURE;
}}
#define ROW(name, T, quick, slow) \\
__attribute__((noinline)) static void name(T *out, const T *a, const T *b, long count) {{ \\
  if (KNOWN_LIBRARY) quick else EACH out[n] = UNSURE; \\
  for (long first = 0, n; first < count; first += 64) {{ \\
    unsigned long unsure = 0, length = count - first < 64 ? count - first : 64; \\
    _Pragma("omp simd reduction(|: unsure)") for (unsigned long lane = 0; lane < length; lane++) \\
      unsure |= (unsigned long)(out[first + lane] != out[first + lane]) << lane; \\
    for (; unsure; unsure &= unsure - 1) n = first + __builtin_ctzl(unsure), out[n] = slow; \\
  }} \\
}}
"""

_ODD = "_Bool odd = (long)((unsigned long)turns[n] << 63) < 0;\n    "
_SINES = f"""\
__attribute__((noinline)) static void sines(double *out, const double *a, long is_cosine, long count) {{
  double PIECE(r), PIECE(r_low), PIECE(v), PIECE(v_low);
  long PIECE(turns);
  EACH {{
    double x = __builtin_fabs(a[n]) < 0x1p26 ? a[n] : UNSURE;
    both_ways whole = {{FMA(x, {float(1 / HALF_PI)!r}, 0x3p51)}};
    double k = whole.f - 0x3p51, t = FMA(k, -{_QUARTER_TURN[0]!r}, x), p = FMA(k, {_QUARTER_TURN[1]!r}, 0.0);
    double rest = ((t - (t - p)) - p) - FMA(k, {_QUARTER_TURN[1]!r}, -p);
    /* Very near a zero, the library's own pi is too short for its usual accuracy. */
    r[n] = __builtin_fabs(t - p) >= __builtin_fabs(k) * 0x1p-36 ? t - p : UNSURE;
    r_low[n] = FMA(k, {-_QUARTER_TURN[2]!r}, rest), turns[n] = whole.u + is_cosine;
  }}
{_series([f"(odd ? {c!r} : {s!r})" for s, c in zip(_SINE, _COSINE, strict=True)], _ODD)}
  EACH {{
    {_ODD}double f = odd ? 1.0 : r[n], f_low = odd ? 0.0 : r_low[n], high = FMA(f, v[n], 0.0);
    double size = if_sure(high, FMA(f, v[n], -high) + FMA(f, v_low[n], f_low * v[n]));
    both_ways result = {{__builtin_copysign(size, f)}};
    result.u ^= (unsigned long)(turns[n] & 2) << 62;
    out[n] = result.f;
  }}
}}
"""

_ANGLES = f"""\
/* The angles of the points (x, y). The sizes of these exceed what is given by x_low and y_low. */
#define ANGLES(Y, Y_LOW, X, X_LOW) {{ \\
  double PIECE(r), PIECE(r_low), PIECE(eighths), PIECE(sign); \\
  EACH {{ \\
    double y = __builtin_fabs(Y), y_low = Y_LOW, x = __builtin_fabs(X), x_low = X_LOW; \\
    _Bool steep = y > x, left = SIGN(X) < 0.0; \\
    double p = steep ? x : y, p_low = steep ? x_low : y_low; \\
    double q = steep ? y : x, q_low = steep ? y_low : x_low; \\
    /* Past a sixteenth of a turn, the angle is taken from the diagonal. */ \\
    _Bool turned = p > q * 0.41421356; \\
    double c = turned ? q : 0.0, d = turned ? p : 0.0, top = p - c, bottom = q + d, inverse = 1.0 / bottom; \\
    double top_low = (p - (top + c)) + (turned ? p_low - q_low : p_low); \\
    double bottom_low = (d - (bottom - q)) + (turned ? p_low + q_low : q_low), t = FMA(top, inverse, 0.0); \\
    double base = turned ? 1.0 : 0.0, way = steep ^ left ? -1.0 : 1.0; \\
    base = steep ? 2.0 - base : base; \\
    r[n] = way * t, r_low[n] = (FMA(-t, bottom, top) + FMA(-t, bottom_low, top_low)) * (way * inverse); \\
    eighths[n] = left ? 4.0 - base : base; \\
    sign[n] = (q > 0x1p-300) & (q < 0x1p300) & ((p > 0x1p-300) | (p == 0.0)) ? SIGN(Y) : UNSURE; \\
  }} \\
  angles(out, r, r_low, eighths, sign, count); \\
}}
__attribute__((noinline)) static void angles(double *out, const double *r, const double *r_low,
                                             const double *eighths, const double *sign, long count) {{
  double PIECE(v), PIECE(v_low);
{_series(list(map(repr, _ARCTANGENT)))}
  EACH {{
    double base = eighths[n] * {_QUARTER_TURN[0] / 2!r}, high = FMA(r[n], v[n], base);
    double low = FMA(r[n], v[n], base - high) + FMA(r[n], v_low[n], r_low[n] * v[n]);
    out[n] = sign[n] * if_sure(high, FMA(eighths[n], {_QUARTER_TURN[1] / 2!r}, low));
  }}
}}
"""

_OTHER_SIDE = """\
/* In a right triangle with the hypotenuse 1 and the side a. */
#define WITH_OTHER_SIDE(then) { \\
  double PIECE(other), PIECE(other_low); \\
  EACH { \\
    double x = a[n], square = FMA(x, x, 0.0), rest = 1.0 - square, root = __builtin_sqrt(FMA(-x, x, 1.0)); \\
    double rest_low = ((1.0 - rest) - square) - FMA(x, x, -square); \\
    other[n] = root, other_low[n] = (FMA(-root, root, rest) + rest_low) / (root + root); \\
  } \\
  then \\
}
"""

# In `float32` the library is within 0.561 units, and plain arithmetic in `float64` is accurate enough.
_SINGLE_STEPS = "".join(
    f"    q = FMA(q, z, {(-1) ** n / factorial(2 * n + 1)!r});\n" for n in reversed(range(7))
)
_SINGLE_SINES = f"""\
__attribute__((noinline)) static void single_sines(float *out, const float *a, double shift, long count) {{
  double PIECE(r), PIECE(sine);
  EACH {{
    double x = a[n];
    both_ways whole = {{FMA(x, {float(1 / (2 * HALF_PI))!r}, shift) + 0x3p51}};
    double k = 2.0 * (whole.f - 0x3p51 - shift);
    both_ways rest = {{FMA(k, -{_QUARTER_TURN[1]!r}, FMA(k, -{_QUARTER_TURN[0]!r}, x))}};
    rest.u ^= whole.u << 63;
    r[n] = (__builtin_fabs(x) < 120.0) & (__builtin_fabs(rest.f) >= k * k * 0x1p-16) ? rest.f : UNSURE;
  }}
  EACH {{
    double z = r[n] * r[n], q = {-1 / factorial(15)!r};
{_SINGLE_STEPS}\
    sine[n] = q * r[n];
  }}
  EACH {{
    float rounded = sine[n], moved = FMA(sine[n] - rounded, {0.5 / (0.5 - _SINGLE_DOUBT)!r}, rounded);
    out[n] = moved == rounded ? rounded : UNSURE;
  }}
}}
"""

_FUNCTIONS = {
    ("sin", "float32"): ((_SINGLE_SINES,), "single_sines(out, a, 0.0, count);"),
    ("cos", "float32"): ((_SINGLE_SINES,), "single_sines(out, a, 0.5, count);"),
    ("sin", "float64"): ((_SINES,), "sines(out, a, 0, count);"),
    ("cos", "float64"): ((_SINES,), "sines(out, a, 1, count);"),
    ("atan", "float64"): ((_ANGLES,), "ANGLES(a[n], 0.0, 1.0, 0.0)"),
    ("atan2", "float64"): ((_ANGLES,), "ANGLES(a[n], 0.0, b[n], 0.0)"),
    ("asin", "float64"): (
        (_ANGLES, _OTHER_SIDE),
        "WITH_OTHER_SIDE(ANGLES(a[n], 0.0, other[n], other_low[n]))",
    ),
    ("acos", "float64"): (
        (_ANGLES, _OTHER_SIDE),
        "WITH_OTHER_SIDE(ANGLES(other[n], other_low[n], a[n], 0.0))",
    ),
}
# Each function and type that has a row.
KINDS = tuple(_FUNCTIONS)


def definitions(name: str, dtype: DType) -> tuple[str, ...]:
    """The texts that define `{name}_{dtype}_row(out, a, b, count)` for up to a piece. `b` is for `atan2`."""
    needs, quick = _FUNCTIONS[name, dtype]
    slow = f"{C.function(name, dtype)}({'a[n], b[n]' if name == 'atan2' else 'a[n]'})"
    return _COMMON, *needs, f"ROW({name}_{dtype}_row, {C.type(dtype)}, {quick}, {slow})\n"
