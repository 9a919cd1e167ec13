#!/usr/bin/env python3
"""Counts the primes below a limit, slowly. It knows nothing of Kuntur: it only keeps a dump, as many do."""

import json
import math
import os
import sys

STEP = 100_000

limit = int(sys.argv[1])
state = {"next": 2, "primes": 0}
if os.path.exists("dump.json"):
    with open("dump.json") as file:
        state = json.load(file)
print(f"Starting at {state['next']:,}.", flush=True)

while state["next"] < limit:
    stop = min(state["next"] + STEP, limit)
    for number in range(state["next"], stop):
        state["primes"] += all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
    state["next"] = stop
    with open("dump.json", "w") as file:
        json.dump(state, file)

print(f"There are {state['primes']:,} primes below {limit:,}.")
