"""The largest definitions that are accepted. Past these the answer is a quick CompileError."""

# After inlining and unrolling.
STATEMENTS = 40_000
OPERATIONS = 600_000
# Blocks inside blocks; each `elif` and each function call counts as one.
NESTING = 100
# Parentheses and the like. A flat chain such as `a + b + c` counts as one.
EXPRESSION_DEPTH = 100
OFFSET = 10_000
# Of an origin, a domain, or a bound of an interval or a region.
POSITION = 2**40
# Components in one statement over data dimensions.
COMPONENTS = 4096
# A loop with constant bounds is unrolled up to this many iterations, and nested ones up to the second number.
UNROLLED_ITERATIONS = 16
UNROLLED_COPIES = 64
# For one stencil; the rest are left out.
WARNINGS = 20
