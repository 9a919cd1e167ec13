"""Runs the simulator: `python -m tests.sim --seeds 100000`, or `--seed N --trace` to replay one."""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter
from contextlib import ExitStack

from tests.sim.world import World

SEEDS_PER_TASK = 100
FAILURES_SHOWN = 20


def simulate(seeds):
    seen, failures, began = Counter(), [], time.process_time()
    for seed in seeds:
        try:
            world = World(seed)
            world.run()
            seen += world.seen
        except Exception as error:
            failures.append(f"seed {seed}: {type(error).__name__}: {error}")
    return seen, failures, time.process_time() - began


def survey(seeds, processes):
    tasks = [seeds[start : start + SEEDS_PER_TASK] for start in range(0, len(seeds), SEEDS_PER_TASK)]
    seen, failed, seconds = Counter(), 0, 0.0
    with ExitStack() as stack:
        each = stack.enter_context(multiprocessing.Pool(processes)).imap if processes > 1 else map
        for more_seen, failures, more_seconds in each(simulate, tasks):
            for failure in failures[: max(0, FAILURES_SHOWN - failed)]:
                print(failure, flush=True)
            seen, failed, seconds = seen + more_seen, failed + len(failures), seconds + more_seconds
    for what, count in sorted(seen.items()):
        print(f"{count:12,}  {what}")
    print(f"{len(seeds):,} seeds, {failed:,} failed, {1000 * seconds / len(seeds):.1f} ms of CPU each.")
    if failed:
        print("Replay one with: python -m tests.sim --seed N --trace")
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.sim", description="Simulate pools under faults.")
    parser.add_argument("--seed", type=int, help="replay this seed alone")
    parser.add_argument("--trace", action="store_true", help="with --seed, print all that happens")
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if options.seed is not None:
        World(options.seed, print if options.trace else None).run()
        print(f"Seed {options.seed} passed.")
    elif options.trace or options.seeds < 1:
        parser.error("give --seed N with --trace, or --seeds with a number above 0")
    elif survey(range(options.first, options.first + options.seeds), options.processes):
        sys.exit(1)


if __name__ == "__main__":
    main()
