/* transpose4 and transpose8 copy source[row][column] to target[column][row], for elements of that size. */

#if defined(__clang__) || __GNUC__ >= 12
#define MIX(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define MIX(a, b, ...) __builtin_shuffle(a, b, (Four){__VA_ARGS__})
#endif

/* Eight rows fill a cache line of the target. The last block in each direction overlaps the one before. */
#define TRANSPOSE(name, T)                                                                                  \
  OUTLINE __attribute__((unused)) void name(void *target, long target_step, const void *source,             \
                                            long source_step, long rows, long columns) {                    \
    typedef T Four __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));              \
    T *to = target;                                                                                         \
    const T *from = source;                                                                                 \
    if (rows < 8 || columns < 4) {                                                                          \
      for (long r = 0; r < rows; r++)                                                                       \
        for (long c = 0; c < columns; c++) to[c * target_step + r] = from[r * source_step + c];             \
      return;                                                                                               \
    }                                                                                                       \
    for (long row = 0; row < rows; row += 8)                                                                \
      for (long column = 0; column < columns; column += 4) {                                                \
        long r = row < rows - 8 ? row : rows - 8, c = column < columns - 4 ? column : columns - 4;          \
        const T *in = from + r * source_step + c;                                                           \
        T *out = to + c * target_step + r;                                                                  \
        UNROLL for (int half = 0; half < 2; half++, in += 4 * source_step, out += 4) {                      \
          Four w = *(Four *)in, x = *(Four *)(in + source_step);                                            \
          Four y = *(Four *)(in + 2 * source_step), z = *(Four *)(in + 3 * source_step);                    \
          Four even = MIX(w, x, 0, 4, 2, 6), odd = MIX(w, x, 1, 5, 3, 7);                                   \
          Four next_even = MIX(y, z, 0, 4, 2, 6), next_odd = MIX(y, z, 1, 5, 3, 7);                         \
          *(Four *)out = MIX(even, next_even, 0, 1, 4, 5);                                                  \
          *(Four *)(out + target_step) = MIX(odd, next_odd, 0, 1, 4, 5);                                    \
          *(Four *)(out + 2 * target_step) = MIX(even, next_even, 2, 3, 6, 7);                              \
          *(Four *)(out + 3 * target_step) = MIX(odd, next_odd, 2, 3, 6, 7);                                \
        }                                                                                                   \
      }                                                                                                     \
  }

TRANSPOSE(transpose4, int)
TRANSPOSE(transpose8, long)
