/* Linear systems by the host's LAPACK. Each function turns its right-hand sides into the solutions. LAPACK prints and
   aborts if its arguments are wrong, so all are checked first. */

static inline int unsolved(const char *why) { return report(STOPPED_EARLY, "cannot solve the system: %s%s", why, ""); }

#define FIT(are_right, sizes) \
    if (!(are_right)) return unsolved("the shapes do not match"); \
    if ((sizes) >> 31) return unsolved("it is too large for LAPACK")

#define SOLVERS(type, letter, T) \
    void letter##gesv_(const int *, const int *, T *, const int *, int *, T *, const int *, int *); \
    void letter##gtsv_(const int *, const int *, T *, T *, T *, T *, const int *, int *); \
    void letter##gbsv_(const int *, const int *, const int *, const int *, T *, const int *, int *, T *, \
                       const int *, int *); \
\
    /* Whether to invert, a stack of matrices, and a stack of right-hand sides. */ \
    static inline int solve_##type(Call *call, const Parameter *p, const Array *x) { \
        word n = x[1].shape[0], m = x[2].shape[1], left = n ? merged_size(x + 2, 2, p[2].rank) : 0; \
        FIT(x[1].shape[1] == n && x[2].shape[0] == n, n | m); \
        int N = n, M = m, info = 0, *pivots = malloc((n + 1) * sizeof(int)); \
        if (!pivots) return out_of_memory(); \
        for (T *a = (T *)x[1].data, *b = (T *)x[2].data; left-- && !info; a += n * n, b += n * m) { \
            for (word k = 0; k < n * n && integer(x); k++) b[k] = k % (n + 1) == 0; \
            letter##gesv_(&N, &M, a, &N, pivots, b, &N, &info); \
        } \
        free(pivots); \
        return info ? unsolved("singular matrix") : SUCCEEDED; \
    } \
\
    /* The lower, main and upper diagonals, the right-hand sides, and LAPACK's `info`. */ \
    static inline int tridiagonal_##type(Call *call, const Parameter *p, const Array *x) { \
        word n = x[1].shape[0], m = merged_size(x + 3, 1, p[3].rank); \
        FIT(x[0].shape[0] == n - 1 && x[2].shape[0] == n - 1 && x[3].shape[0] == n, n | m); \
        int N = n, M = m, info = 0; \
        /* It solves for a first column even if there is none. */ \
        if (m) letter##gtsv_(&N, &M, (T *)x[0].data, (T *)x[1].data, (T *)x[2].data, (T *)x[3].data, &N, &info); \
        *(word *)x[4].data = info; \
        return SUCCEEDED; \
    } \
\
    /* The bands, how many lie below and above, whether to check for finite values, and the right-hand sides. */ \
    static inline int banded_##type(Call *call, const Parameter *p, const Array *x) { \
        word bands = x[0].shape[0], n = x[0].shape[1], m = merged_size(x + 4, 1, p[4].rank); \
        word below = integer(x + 1), above = integer(x + 2), rows = below + bands, is_finite = YES; \
        FIT(below >= 0 && above >= 0 && bands == below + above + 1 && x[4].shape[0] == n, n | m | rows); \
        T *given = (T *)x[0].data, *b = (T *)x[4].data; \
        for (word k = 0; k < bands * n; k++) is_finite &= given[k] - given[k] == 0; \
        for (word k = 0; k < m * n; k++) is_finite &= b[k] - b[k] == 0; \
        if (!is_finite && load_number(p + 3, (void *)x[3].data).i) return unsolved("it has infinities or NaNs"); \
        if (!m || !n) return SUCCEEDED; \
        T *a = calloc(n, rows * sizeof(T) + sizeof(int)); \
        if (!a) return out_of_memory(); \
        int N = n, M = m, L = below, U = above, ROWS = rows, info, is_tridiagonal = L == 1 && U == 1; \
        for (word j = 0; j < n; j++) \
            for (word i = 0; i < bands; i++) a[is_tridiagonal ? i * n + j : j * rows + below + i] = *given++; \
        if (is_tridiagonal) \
            letter##gtsv_(&N, &M, a + 2 * n, a + n, a + 1, b, &N, &info); \
        else \
            letter##gbsv_(&N, &L, &U, &M, a, &ROWS, (int *)(a + rows * n), b, &N, &info); \
        free(a); \
        return info ? unsolved("singular matrix") : SUCCEEDED; \
    }
SOLVERS(float32, s, float)
SOLVERS(float64, d, double)
SOLVERS(complex64, c, float _Complex)
SOLVERS(complex128, z, double _Complex)
