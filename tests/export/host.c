/* Reads what examples/moist_transport_export.py wrote, and gives 0 if the library has Python's bits. Each array
   has memory of its own, so that a sanitizer sees any access beyond it. */

#include "moist.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *file;

static moist_array zeros(int64_t ni, int64_t nj, int64_t nk) {
    return (moist_array){calloc(ni * nj * nk, 8), {ni, nj, nk}, {8, 8 * ni, 8 * ni * nj}};
}

static size_t bytes(moist_array array) { return array.strides[2] * array.shape[2]; }

static moist_array next(int64_t ni, int64_t nj, int64_t nk) {
    moist_array array = zeros(ni, nj, nk);
    if (!fread((void *)array.data, bytes(array), 1, file)) exit(2);
    return array;
}

static int periodic(void *context, const moist_array *operands) {
    const int64_t *shape = operands->shape, *strides = operands->strides, width = *(int64_t *)operands[1].data;
    int64_t nx = shape[0] - 2 * width - *(int64_t *)operands[2].data;
    int64_t ny = shape[1] - 2 * width - *(int64_t *)operands[3].data;
    for (int64_t k = 0; k < shape[2]; k++)
        for (int64_t j = 0; j < shape[1]; j++)
            for (int64_t i = 0; i < shape[0]; i++) {
                char *plane = (char *)operands->data + k * strides[2];
                int64_t own_i = (i - width + nx) % nx + width, own_j = (j - width + ny) % ny + width;
                memmove(plane + i * strides[0] + j * strides[1], plane + own_i * strides[0] + own_j * strides[1], 8);
            }
    return 0;
}

int main(int count, char **words) {
    static moist_arguments a;
    int64_t sizes[4];
    double dt, time = 0, expected_time;
    if (!(file = fopen(words[1], "rb")) || !fread(sizes, sizeof sizes, 1, file) || !fread(&dt, 8, 1, file)) return 2;
    int64_t nx = sizes[0], ny = sizes[1], nz = sizes[2], ni = nx + 4, nj = ny + 4;
    double dx = 2e4 / nx, dz = 3e3 / nz;
    a.self_physics_diffusion_diffusivity = next(nz + 1, 1, 1);
    a.self_physics_condensation_height = next(nz, 1, 1);
    a.self_physics_condensation_pressure = next(nz, 1, 1);
    a.air_winds_u = next(ni + 1, nj, nz);
    a.air_winds_v = next(ni, nj + 1, nz);
    a.air_winds_w = next(ni, nj, nz + 1);
    moist_array *carried[] = {&a.air_heat, &a.air_tracers_vapour, &a.air_tracers_cloud, &a.air_tracers_smoke};
    for (int n = 0; n < 4; n++) *carried[n] = next(ni, nj, nz);

    a.air_time = &time, a.steps = &sizes[3], a.dt = &dt, a.update_halo = (moist_procedure){periodic, NULL, 1};
    if (moist_run(&a) != 1 || time) return puts("the grid of the export should not fit"), 1;

    a.self_transport_outflow = zeros(ni, nj, nz);
    a.self_transport_grid_extent_0 = a.domain_0 = &nx;
    a.self_transport_grid_extent_1 = a.domain_1 = &ny;
    a.domain_2 = &nz, a.self_transport_dx = &dx, a.self_transport_dz = a.self_physics_diffusion_dz = &dz;
    if (moist_run(&a)) return puts(moist_message()), 1;

    int differs = !fread(&expected_time, 8, 1, file) || time != expected_time;
    for (int n = 0; n < 4; n++) {
        moist_array expected = next(ni, nj, nz);
        differs |= memcmp(expected.data, carried[n]->data, bytes(expected)) != 0;
        free((void *)expected.data);
    }
    return differs;
}
