"""What must hold, judged by the simulated processes, files and logs and not by the scheduler's records.

To add an invariant, write a generator of complaints and list it under the moment at which it applies.
"""

from tests.sim.invariants import checkpoints, gangs, mounts, policy, runs


class Violation(Exception):
    def __init__(self, invariant, complaint):
        super().__init__(f"{invariant}: {complaint}")
        self.invariant = invariant


def check(invariants, *arguments):
    for invariant in invariants:
        for complaint in invariant(*arguments):
            raise Violation(invariant.__name__, complaint)


AT_START = (mounts.no_endless_round,)
AT_LAUNCH = (
    runs.one_copy,
    runs.one_start_per_run,
    runs.resources_suffice,
    runs.no_needless_rerun,
    runs.no_start_after_the_end,
    gangs.all_have_staged,
    checkpoints.dump_is_whole,
    checkpoints.resumes_from_the_newest,
    checkpoints.gentle_stop_loses_nothing,
    policy.limit_holds,
    policy.throttle_holds,
)
AT_EXIT = (runs.no_needless_interruption,)
AT_POWER_CUT = (checkpoints.power_cut_loses_little,)
AT_DISCARD = (mounts.needed_temporaries_stay,)
AFTER_PRUNING = (checkpoints.two_generations_at_most,)
AT_LOG_ENTRY = (
    runs.queued_once,
    runs.one_result,
    runs.result_is_true,
    policy.completions_are_counted,
    policy.states_alternate,
)
# A mount whose sickness lasts recovers only when these have no complaint.
WHILE_SICK = (mounts.others_go_on, mounts.removed_jobs_leave)
# The world ends when these have no complaint, and has failed if they have one long after the storm.
SETTLED = (
    runs.no_job_lost,
    runs.everything_finishes,
    policy.nothing_stays_taken,
    mounts.no_litter,
    checkpoints.none_after_the_job,
)
AT_END = (
    runs.outputs_stay,
    runs.logs_are_exact,
    gangs.each_node_ends_once,
    gangs.outcomes_are_true,
    gangs.outputs_come_back,
)
