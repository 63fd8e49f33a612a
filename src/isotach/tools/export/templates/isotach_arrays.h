/* A copy from one array to another with as many elements, and with the same type or one of floats. */

static inline double _Complex value_at(const Parameter *p, char *address) {
    if (p->kind == COMPLEX) return p->shift == 3 ? *(float _Complex *)address : *(double _Complex *)address;
    Register number = load_number(p, address);
    int spare = 64 - (8 << p->shift);
    return p->kind >= FLOAT32 ? number.f : p->kind == UNSIGNED ? (double)(number.u << spare >> spare) : number.i;
}

static inline int convert(Call *call, const Parameter *p, const Array *x) {
    word count = merged_size(x, 0, p->rank);
    char *from = (char *)x[0].data, *to = (char *)x[1].data;
    if (count && p[0].kind == p[1].kind && p[0].shift == p[1].shift) return memcpy(to, from, count << p->shift), SUCCEEDED;
    for (; count--; from += 1 << p[0].shift, to += 1 << p[1].shift) {
        double _Complex value = value_at(p, from);
        if (p[1].kind != COMPLEX)
            store_number(p + 1, to, (Register){.f = value});
        else if (p[1].shift == 3)
            *(float _Complex *)to = value;
        else
            *(double _Complex *)to = value;
    }
    return SUCCEEDED;
}
