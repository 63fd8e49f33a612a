/* Matrix products by the host's BLAS, as procedures that the library supplies itself. The operands are two
   factors and their product, and then how many dimensions are rows, are summed, and are columns. */

#define GEMM(name, T) \
    void name(const char *, const char *, const int *, const int *, const int *, const T *, const T *, \
              const int *, const T *, const int *, const T *, T *, const int *, size_t, size_t)
GEMM(sgemm_, float);
GEMM(dgemm_, double);

/* Gives NO if a size does not fit BLAS's integers. */
static int merged_size(const Array *array, word first, word count, int *size) {
    word product = 1;
    for (word dim = first; dim < first + count; dim++) product *= array->shape[dim];
    return (*size = product) == product;
}

#define PRODUCT(name, gemm, T) \
    static inline int name(void *context, const Array *x) { \
        word rows = *(const word *)x[3].data, summed = *(const word *)x[4].data; \
        int m, k, n; \
        if (!merged_size(x, 0, rows, &m) || !merged_size(x, rows, summed, &k) || \
            !merged_size(x + 1, summed, *(const word *)x[5].data, &n)) \
            return 1; \
        if (!k) memset((T *)x[2].data, 0, sizeof(T) * m * n); \
        if (m && n && k) \
            gemm("N", "N", &m, &n, &k, &(T){1}, x[0].data, &m, x[1].data, &k, &(T){0}, (T *)x[2].data, &m, 1, 1); \
        return 0; \
    }
PRODUCT(product_float32, sgemm_, float)
PRODUCT(product_float64, dgemm_, double)
