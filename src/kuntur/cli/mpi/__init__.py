"""`kuntur mpirun`: node 0 runs MPI's launcher, which starts ranks through an agent on each node."""
