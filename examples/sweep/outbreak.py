#!/usr/bin/env python3
"""Simulates outbreaks in a partly vaccinated town, with the Reed-Frost model.

Usage: outbreak.py TOWN.json R0 PERCENT_VACCINATED TRIALS

Writes one row to result.csv: R0, the percentage vaccinated, the mean number of cases, and the share of
trials in which the outbreak reached a twentieth of the town.
"""

import json
import random
import sys
from pathlib import Path


def outbreak_size(town, r0, coverage, rng):
    population, infectious = town["population"], town["first_cases"]
    susceptible = round((population - infectious) * (1 - coverage * town["vaccine_efficacy"]))
    cases = infectious
    while infectious:
        risk = 1 - (1 - r0 / population) ** infectious
        infectious = sum(rng.random() < risk for _ in range(susceptible))
        susceptible -= infectious
        cases += infectious
    return cases


def main(town_file, r0, percent, trials):
    town = json.loads(Path(town_file).read_text())
    rng = random.Random(f"{r0} {percent}")
    sizes = [outbreak_size(town, float(r0), float(percent) / 100, rng) for _ in range(int(trials))]
    mean = sum(sizes) / len(sizes)
    large = sum(size >= town["population"] / 20 for size in sizes) / len(sizes)
    Path("result.csv").write_text(f"{r0},{percent},{mean:.0f},{large:.2f}\n")
    print(f"R0 {r0}, {percent}% vaccinated: {mean:.0f} cases on average, {large:.0%} of outbreaks large")


if __name__ == "__main__":
    main(*sys.argv[1:])
