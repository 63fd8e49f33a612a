/* Matrix products by the host's BLAS. The operands are two factors; how many dimensions are rows, are summed, and
   are columns; and the product. Any further dimensions count the matrices of a stack. */

#define PRODUCT(name, gemm, T) \
    void gemm(const char *, const char *, const int *, const int *, const int *, const T *, const T *, \
              const int *, const T *, const int *, const T *, T *, const int *, size_t, size_t); \
    static inline int name(Call *call, const Parameter *p, const Array *x) { \
        word rows = integer(x + 2), summed = integer(x + 3), last = rows + integer(x + 4); \
        word m = merged_size(x, 0, rows), k = merged_size(x + 1, 0, summed), n = merged_size(x + 5, rows, last); \
        if ((m | k | n) >> 31) return report(STOPPED_EARLY, "%s%s", "a matrix is too large for BLAS", ""); \
        const T *a = x[0].data, *b = x[1].data; \
        T *c = (T *)x[5].data; \
        int M = m, K = k, N = n; \
        for (word left = m && n ? merged_size(x + 5, last, p[5].rank) : 0; left--; a += m * k, b += k * n, c += m * n) \
            if (k) \
                gemm("N", "N", &M, &N, &K, &(T){1}, a, &M, b, &K, &(T){0}, c, &M, 1, 1); \
            else \
                memset(c, 0, sizeof(T) * m * n); \
        return SUCCEEDED; \
    }
PRODUCT(product_float32, sgemm_, float)
PRODUCT(product_float64, dgemm_, double)
PRODUCT(product_complex64, cgemm_, float _Complex)
PRODUCT(product_complex128, zgemm_, double _Complex)
