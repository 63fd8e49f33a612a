/* Sums and extremes over the host's ranks, with the bits of distributed/reductions.py. The host adds or compares only
   integers, so that its order cannot matter. */

/* A sum counts the least subnormal, or for integers 1, in digits of 32 bits. Three counts follow the digits. */
enum { DIGITS = 68, NANS = DIGITS, PLUS_INFINITIES, MINUS_INFINITIES, SUM_WORDS, LEAST_EXPONENT = -1074 };
#define DIGIT 0xffffffffL
#define SIGN_BIT (1UL << 63)

static inline int combine(Call *call, const Array *procedure, word *values, word count) {
    return call_host(call, call->procedures + integer(procedure), &(Array){values, {count}, {sizeof *values}});
}

static inline int too_large(void) { return report(STOPPED_EARLY, "%s%s", "a global result does not fit int64", ""); }

/* The last digit keeps the sign. */
static inline void carry(word *sum) {
    for (word n = 0; n < DIGITS - 1; n++) sum[n + 1] += sum[n] >> 32, sum[n] &= DIGIT;
}

static inline void add_exactly(word *sum, const Parameter *p, const char *address) {
    Register x = p->kind == FLOAT64 ? (Register){.f = *(const double *)address} : load_number(p, (void *)address);
    word sign = p->kind != UNSIGNED && x.i < 0 ? -1 : 1, place = 0, spare = 64 - (8 << p->shift);
    uword size = p->kind == UNSIGNED ? x.u << spare >> spare : x.u * sign;
    if (p->kind >= FLOAT32) {
        place = x.u >> 52 & 0x7ff, size = x.u << 12 >> 12;
        if (place == 0x7ff) return (void)(sum[size ? NANS : sign > 0 ? PLUS_INFINITIES : MINUS_INFINITIES] = 1);
        if (place) place--, size |= 1UL << 52;
    }
    unsigned __int128 shifted = (unsigned __int128)size << place % 32;
    for (word n = 0; n < 3; n++) sum[place / 32 + n] += sign * (word)(shifted >> 32 * n & DIGIT);
}

static inline void add_along(word *sum, word *count, const Parameter *p, const Array *x, const char *address,
                             const word *order, word level) {
    for (word n = 0, dim = order[level]; n < x->shape[dim]; n++, address += x->strides[dim]) {
        if (level + 1 < p->rank) {
            add_along(sum, count, p, x, address, order, level + 1);
            continue;
        }
        add_exactly(sum, p, address);
        if (!(++*count & ((1 << 30) - 1))) carry(sum);
    }
}

/* This rank's values, the number of the host's procedure, and the result. */
static inline int sum_of_ranks(Call *call, const Parameter *p, const Array *x) {
    word sum[SUM_WORDS] = {0}, order[MOST_RANK], count = 0, top = DIGITS - 1;
    sort_dimensions(&(View){NULL, p->rank, (const word *)x->shape, (const word *)x->strides}, order);
    add_along(sum, &count, p, x, x->data, order, 0), carry(sum);
    if (combine(call, x + 1, sum, SUM_WORDS)) return STOPPED_EARLY;
    carry(sum);
    word sign = sum[top] < 0 ? -1 : 1;
    for (word n = 0; n < DIGITS; n++) sum[n] *= sign;
    for (carry(sum); top > 2 && !sum[top];) top--;
    unsigned __int128 size = (unsigned __int128)sum[top] << 64 | (uword)sum[top - 1] << 32 | sum[top - 2];
    /* The lower digits can only break a tie. */
    for (word n = 0; n < top - 2; n++) size |= sum[n] != 0;
    Register *result = (Register *)x[2].data;
    if (p[2].kind != FLOAT64) return result->u = size * sign, size > SIGN_BIT - (sign > 0) ? too_large() : SUCCEEDED;
    if (sum[NANS] || (sum[PLUS_INFINITIES] && sum[MINUS_INFINITIES]))
        result->f = NAN;
    else if (sum[PLUS_INFINITIES] || sum[MINUS_INFINITIES])
        result->f = sum[PLUS_INFINITIES] ? INFINITY : -INFINITY;
    else
        result->f = sign * ldexp((double)size, 32 * (top - 2) + LEAST_EXPONENT);
    return SUCCEEDED;
}

/* Turns a number's bits into a signed integer of the same order, and back. */
static inline word ordered(const Parameter *p, word bits) {
    if (p->kind == UNSIGNED && p->shift == 3) return bits ^ SIGN_BIT;
    return p->kind >= FLOAT32 && bits < 0 ? bits ^ ~SIGN_BIT : bits;
}

/* This rank's extreme and its number of points, whether it is a minimum, the host's procedure, and the result. */
static inline int extreme_of_ranks(Call *call, const Parameter *p, const Array *x) {
    Register own = load_number(p, (void *)x->data), *result = (Register *)x[4].data;
    word flip = -integer(x + 2), is_float = p->kind >= FLOAT32, spare = 64 - (8 << p->shift);
    if (p->kind == UNSIGNED) own.u = own.u << spare >> spare;
    word values[] = {ordered(p, own.i) ^ flip, is_float && own.f != own.f, integer(x + 1) > 0};
    if (combine(call, x + 3, values, 3)) return STOPPED_EARLY;
    if (!values[2]) return report(STOPPED_EARLY, "a field without points has no %s%s", flip ? "min" : "max", "");
    result->i = ordered(p, values[0] ^ flip);
    /* Adding zero turns -0.0 into 0.0. */
    if (is_float) result->f = values[1] ? NAN : result->f + 0.0;
    return p->kind == UNSIGNED && result->i < 0 ? too_large() : SUCCEEDED;
}
