/* Linear algebra by the host's LAPACK. A solver turns its right-hand sides into the solutions. LAPACK prints and
   aborts if its arguments are wrong, so all are checked first. */

static inline int unsolved(const char *why) { return report(STOPPED_EARLY, "cannot solve the system: %s%s", why, ""); }

#define NOT_FINITE "it has infinities or NaNs"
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
        if (!is_finite && load_number(p + 3, (void *)x[3].data).i) return unsolved(NOT_FINITE); \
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

/* Factorisations of stacks of matrices, by the routines that NumPy calls. Their options come first, then the
   matrices, which they destroy, and then the results. */

static inline int unfactorised(const char *why) {
    return report(STOPPED_EARLY, "cannot factorise the matrix: %s%s", why, "");
}

/* The work space grows as the square of a size, and LAPACK counts it in 32 bits. */
#define FIT_WORK(m, n) \
    if ((m | n) >> 24 || (8 * (m < n ? m : n) + 129) * (m < n ? n : m) >> 31) return unfactorised("it is too large")
/* Only the complex routines have a work space of reals besides. */
#define IN_float64(...)
#define IN_complex128(...) __VA_ARGS__,

#define FACTORISATIONS(type, letter, T, evd, size_of) \
    void letter##potrf_(const char *, const int *, T *, const int *, int *, size_t); \
    void letter##getrf_(const int *, const int *, T *, const int *, int *, int *); \
    void evd(const char *, const char *, const int *, T *, const int *, double *, T *, const int *, \
             IN_##type(double *, const int *) int *, const int *, int *, size_t, size_t); \
    void letter##gesdd_(const char *, const int *, const int *, T *, const int *, double *, T *, const int *, T *, \
                        const int *, T *, const int *, IN_##type(double *) int *, int *, size_t); \
\
    /* Whether the factor is the upper one. */ \
    static inline int cholesky_##type(Call *call, const Parameter *p, const Array *x) { \
        word n = x[1].shape[0], left = n ? merged_size(x + 1, 2, p[1].rank) : 0, is_upper = integer(x); \
        int N = n, info = 0; \
        for (T *a = (T *)x[1].data, *out = (T *)x[2].data; left-- && !info; a += n * n) { \
            letter##potrf_(is_upper ? "U" : "L", &N, a, &N, &info, 1); \
            for (word j = 0; j < n; j++) \
                for (word i = 0; i < n; i++) *out++ = (is_upper ? i <= j : i >= j) ? a[j * n + i] : 0; \
        } \
        return info ? unfactorised("it is not positive definite") : SUCCEEDED; \
    } \
\
    /* Whether to give the sign and the logarithm apart. */ \
    static inline int determinant_##type(Call *call, const Parameter *p, const Array *x) { \
        word n = x[1].shape[0], count = merged_size(x + 1, 2, p[1].rank); \
        int N = n, info = 0, *pivots = malloc((n + 1) * sizeof(int)); \
        if (!pivots) return out_of_memory(); \
        for (word k = 0; k < count; k++) { \
            T *a = (T *)x[1].data + k * n * n, sign = 1; \
            double logarithm = 0; \
            if (n) letter##getrf_(&N, &N, a, &N, pivots, &info); \
            for (word i = 0; i < n; i++) { \
                double size = size_of(a[i * (n + 1)]); \
                sign *= (pivots[i] == i + 1 ? 1 : -1) * (isinf(size) ? copysign(1, a[i * (n + 1)]) : a[i * (n + 1)] / size); \
                logarithm += log(size); \
            } \
            if (info) sign = 0, logarithm = -INFINITY; \
            ((T *)x[2].data)[k] = integer(x) ? sign : sign * exp(logarithm); \
            if (integer(x)) ((double *)x[3].data)[k] = logarithm; \
        } \
        free(pivots); \
        return SUCCEEDED; \
    } \
\
    /* Whether to read the upper triangle, and whether the vectors follow the values. */ \
    static inline int eigen_##type(Call *call, const Parameter *p, const Array *x) { \
        word n = x[2].shape[0], count = n ? merged_size(x + 2, 2, p[2].rank) : 0; \
        FIT_WORK(n, n); \
        for (word k = 0; k < count * n * n; k++) { \
            T entry = ((T *)x[2].data)[k]; \
            word below = k % n - k / n % n; \
            if ((integer(x) ? below <= 0 : below >= 0) && entry - entry != 0) return unfactorised(NOT_FINITE); \
        } \
        int N = n, size = (2 * n + 64) * n + 8, integers = 5 * n + 3, info = 0; \
        T *work = malloc(size * (sizeof(T) + sizeof(double)) + integers * sizeof(int)), *a = (T *)x[2].data; \
        if (!work) return out_of_memory(); \
        double *reals = (double *)(work + size); \
        for (word k = 0; k < count && !info; k++) \
            evd(integer(x + 1) ? "V" : "N", integer(x) ? "U" : "L", &N, a + k * n * n, &N, (double *)x[3].data + k * n, \
                work, &size, IN_##type(reals, &size)(int *)(reals + size), &integers, &info, 1, 1); \
        free(work); \
        if (count && integer(x + 1)) memcpy((T *)x[4].data, a, count * n * n * sizeof(T)); \
        return info ? unfactorised("the eigenvalues did not converge") : SUCCEEDED; \
    } \
\
    /* Whether the left and right vectors are all of them, and whether they follow the values at all. */ \
    static inline int singular_##type(Call *call, const Parameter *p, const Array *x) { \
        word m = x[2].shape[0], n = x[2].shape[1], least = m < n ? m : n, count = merged_size(x + 2, 2, p[2].rank); \
        word columns = !integer(x + 1) ? 0 : integer(x) ? m : least, rows = !integer(x + 1) ? 0 : integer(x) ? n : least; \
        FIT_WORK(m, n); \
        int M = m, N = n, ROWS = rows ? rows : 1, info = 0; \
        int size = (6 * least + 128) * least + (2 * least + 1) * (m + n - least); \
        T *work = malloc((size + 1) * (sizeof(T) + sizeof(double)) + 8 * least * sizeof(int)); \
        if (!work) return out_of_memory(); \
        double *reals = (double *)(work + size); \
        for (word k = 0; k < count && !info; k++) { \
            T *a = (T *)x[2].data + k * m * n; \
            T *u = columns ? (T *)x[4].data + k * m * columns : work, *v = rows ? (T *)x[5].data + k * rows * n : work; \
            for (word i = 0; i < m * n; i++) info |= a[i] - a[i] != 0; \
            for (word i = 0; i < m * columns && !least; i++) u[i] = i % (m + 1) == 0; \
            for (word i = 0; i < rows * n && !least; i++) v[i] = i % (n + 1) == 0; \
            if (least && !info) \
                letter##gesdd_(!integer(x + 1) ? "N" : integer(x) ? "A" : "S", &M, &N, a, &M, \
                               (double *)x[3].data + k * least, u, &M, v, &ROWS, work, &size, \
                               IN_##type(reals)(int *)(reals + size), &info, 1); \
        } \
        free(work); \
        return info ? unfactorised("the singular values did not converge") : SUCCEEDED; \
    }
FACTORISATIONS(float64, d, double, dsyevd_, __builtin_fabs)
FACTORISATIONS(complex128, z, double _Complex, zheevd_, __builtin_cabs)
