/* Each rank trades data with every other, and reports on its surroundings. The argument may be abort or wait. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define BLOCK 50000
#define LINE 4096

/* MPICH drops what is still in a rank's pipes when it aborts. */
static void await_reader(int descriptor) {
    int unread;
    while (ioctl(descriptor, FIONREAD, &unread) == 0 && unread > 0) usleep(1000);
}

int main(int argc, char **argv) {
    int rank, size, sum, number = 0;
    const char *mode = argc > 1 ? argv[1] : "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    int *sent = malloc(size * BLOCK * sizeof(int)), *got = malloc(size * BLOCK * sizeof(int));
    for (int i = 0; i < size * BLOCK; i++) sent[i] = rank;
    MPI_Alltoall(sent, BLOCK, MPI_INT, got, BLOCK, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < size * BLOCK; i++)
        if (got[i] != i / BLOCK) MPI_Abort(MPI_COMM_WORLD, 99);

    if (rank == 0 && scanf("%d", &number) != 1) number = 0;
    number += rank + 1;
    MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    char host[256] = "", folder[1024], name[64], line[LINE] = "", *lines = malloc(size * LINE);
    snprintf(name, sizeof name, "made-by.%d", rank);
    fclose(fopen(name, "w"));
    gethostname(host, sizeof host - 1);
    snprintf(line, LINE,
             "{\"rank\": %d, \"size\": %d, \"sum\": %d, \"host\": \"%s\", \"uid\": %d, \"node\": %s, "
             "\"cwd\": \"%s\", \"scratch\": \"%s\", \"tmp\": \"%s\", \"threads\": %s, \"argument\": \"%s\"}",
             rank, size, sum, host, (int)getuid(), getenv("_CONDOR_PROCNO"), getcwd(folder, sizeof folder),
             getenv("_CONDOR_SCRATCH_DIR"), getenv("TMPDIR"), getenv("OMP_NUM_THREADS"), mode);

    /* One rank prints for all, since an abort may overtake what the others have printed. */
    MPI_Gather(line, LINE, MPI_CHAR, lines, LINE, MPI_CHAR, size - 1, MPI_COMM_WORLD);
    if (rank == size - 1) {
        for (int i = 0; i < size; i++) puts(lines + i * LINE);
        fflush(stdout);
        if (!strcmp(mode, "abort")) {
            fprintf(stderr, "the last rank gives up\n");
            await_reader(1);
            await_reader(2);
            MPI_Abort(MPI_COMM_WORLD, 7);
        }
    }
    while (!strcmp(mode, "wait") || !strcmp(mode, "abort")) sleep(1);
    MPI_Finalize();
    return 0;
}
