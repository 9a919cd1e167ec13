"""Pairs idle jobs with machines.

groups, backlog     jobs that look alike, and each submitter's line of them
accounts, quotas    whose turn it is
limits, gates       what keeps a job from a machine that has room for it
vacancies           which machine a job gets
reservations        room that is saved up for a job
overtaking          when a large job gets a reservation
preemption          room that is taken from running jobs
claims              what a run is told and charged
market              the state that these share
rounds              one walk through the lines
matchmaker          the face that the rest of the core sees
"""

from kuntur.core.matching.groups import REQUESTS
from kuntur.core.matching.matchmaker import Matchmaker
from kuntur.core.matching.rounds import Match

__all__ = ["REQUESTS", "Match", "Matchmaker"]
