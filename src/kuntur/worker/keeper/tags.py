"""A tag is a number that names a run and its worker on one machine."""

RUN_BITS = 32
WORKER_BITS = 30


def tag_for(worker: int, run: int) -> int:
    return (1 << WORKER_BITS | worker) << RUN_BITS | run % (1 << RUN_BITS)
