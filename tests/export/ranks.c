/* Runs the exported shallow-water model on a periodic grid that is cut along J, with its own halo exchange.
   Each rank reads h, u and v from the file `RANK.in`, and writes them and the results to `RANK.out`. */

#include "water.h"

#include <mpi.h>
#include <stdio.h>

enum { HALO = 2, NI = NX + 2 * HALO, NJ = NY + 2 * HALO };

static int rank, ranks;

static int update_halo(void *context, const water_array *operands) {
    double *q = (double *)operands[0].data;
    int ni = operands[0].shape[0], above = operands[0].shape[1] - HALO - NY;
    int north = (rank + 1) % ranks, south = (rank + ranks - 1) % ranks;
    for (double *row = q + HALO * ni; row < q + (HALO + NY) * ni; row += ni)
        for (int i = 0; i < ni; i++) row[i] = row[(i - HALO + NX) % NX + HALO];
    return MPI_Sendrecv(q + NY * ni, HALO * ni, MPI_DOUBLE, north, 0, q, HALO * ni, MPI_DOUBLE, south, 0,
                        MPI_COMM_WORLD, MPI_STATUS_IGNORE) ||
           MPI_Sendrecv(q + HALO * ni, above * ni, MPI_DOUBLE, south, 1, q + (HALO + NY) * ni, above * ni,
                        MPI_DOUBLE, north, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static int global_sum(void *context, const water_array *values) {
    return MPI_Allreduce(MPI_IN_PLACE, (void *)values->data, values->shape[0], MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
}

int main(int count, char **words) {
    static struct {
        double h[NJ][NI], u[NJ][NI + 1], v[NJ + 1][NI], results[2];
    } s;
    double time = 0, dt = DT;
    int64_t steps = STEPS;
    char name[32];
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    sprintf(name, "%d.in", rank);
    if (!fread(&s, sizeof s - sizeof s.results, 1, fopen(name, "rb"))) return 2;
    water_arguments arguments = {
        .fluid_h = {s.h, {NI, NJ, 1}, {8, sizeof s.h[0]}},
        .fluid_winds_u = {s.u, {NI + 1, NJ, 1}, {8, sizeof s.u[0]}},
        .fluid_winds_v = {s.v, {NI, NJ + 1, 1}, {8, sizeof s.v[0]}},
        .fluid_time = &time, .steps = &steps, .dt = &dt, .result_0 = s.results, .result_1 = s.results + 1,
        .update_halo = {update_halo}, .global_sum = {global_sum},
    };
    if (water_run(&arguments)) puts(water_message()), MPI_Abort(MPI_COMM_WORLD, 1);
    sprintf(name, "%d.out", rank);
    fwrite(&s, sizeof s, 1, fopen(name, "wb"));
    return MPI_Finalize();
}
