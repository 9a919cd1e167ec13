/* Integrates 4 / (1 + x^2) from 0 to 1. Each rank sums its share of the strips, and rank 0 adds them up. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    long strips = argc > 1 ? atol(argv[1]) : 0;
    if (strips < 1) {
        fprintf(stderr, "pi: give the number of strips\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }

    char host[256] = "", folder[4096] = "";
    if (gethostname(host, sizeof host - 1) == 0 && getcwd(folder, sizeof folder))
        printf("rank %d of %d is on %s in %s\n", rank, size, host, folder);

    double share = 0, pi = 0;
    for (long strip = rank; strip < strips; strip += size) {
        double x = (strip + 0.5) / strips;
        share += 4 / (1 + x * x) / strips;
    }
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("pi is %.9f, by %d ranks\n", pi, size);

    MPI_Finalize();
    return 0;
}
