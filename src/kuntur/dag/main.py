"""A DAG's job from start to end: what it does the first time, after a crash, and when it cannot go on."""

import gc
import math
import os
import signal
import traceback
from contextlib import suppress

from kuntur.client.connection import Connection, NoPool
from kuntur.client.lookout import Lookout
from kuntur.client.pool import Pool
from kuntur.core.dag.workflow import Workflow
from kuntur.dag import launch, recovery
from kuntur.dag.journal import Journal, Past
from kuntur.dag.narration import Narrator
from kuntur.dag.options import DagOptions, rules_for
from kuntur.dag.own_job import OwnJob
from kuntur.dag.placing import Surroundings
from kuntur.dag.runner import Runner
from kuntur.errors import KunturError
from kuntur.language.dag.reader import read_dag
from kuntur.language.dag.rescue import apply_rescue, rescue_numbers
from kuntur.language.host import Host
from kuntur.language.mistakes import Warnings
from kuntur.protocol.dag_journal import Finished
from kuntur.system.home import Home

RESCUES_MAX = 999


def run_dag(options: DagOptions) -> int:
    """Returns the DAG's exit value."""
    # The pool tells of a removal too, so one that comes before the runner listens is not missed.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    home = Home.from_environment()
    pool = Pool(Connection.to_home(home, patience=math.inf))
    try:
        return _Life(pool, options, OwnJob(pool, options.files[0])).live()
    except NoPool:
        # The scheduler died in the middle of an answer. Our job starts again, and the journal has it all.
        os.kill(os.getpid(), signal.SIGKILL)
        raise


class _Life:
    def __init__(self, pool: Pool, options: DagOptions, job: OwnJob) -> None:
        self._pool = pool
        self._options = options
        self._job = job
        self._has_begun = False

    def live(self) -> int:
        narrator = None
        try:
            narrator = Narrator(self._options.out_file, self._job.cluster, self._options.verbosity)
            narrator.start()
            exit_value = self._run(narrator)
        except NoPool:
            raise
        except Exception as error:
            if not isinstance(error, KunturError | OSError):
                traceback.print_exc()
            if narrator:
                with suppress(OSError):
                    narrator.say(f"ERROR: {_explained(error)}")
                    narrator.flush()
            # An exit would leave the nodes to run on with nobody to follow them.
            if self._has_begun or not (narrator and isinstance(error, KunturError)):
                self._job.hold(f"The DAG cannot go on: {_explained(error)} Release it when that is mended")
                return 1
            exit_value = 1
        narrator.finish(exit_value)
        return exit_value

    def _run(self, narrator: Narrator) -> int:
        journal, past = recovery.take_charge(self._pool, self._options, self._job.claim)
        self._has_begun = past.begun is not None and past.begun.job == self._job.claim.job
        if self._has_begun and past.finished:
            return past.finished.exit_value
        host = Host(environ=self._job.environment())
        # Its child is forked now, while this process is small and has no threads.
        lookout = Lookout(host)
        with suppress(Exception):
            lookout.examine("/")
        around = Surroundings(
            self._pool, self._options, launch.knobs_of(self._pool), host.environ, lookout, narrator.warn
        )
        # The graph never becomes garbage, and each search for some would cost its whole size.
        gc.disable()
        workflow, past = self._load(host, journal, past, narrator, around)
        gc.freeze()
        gc.enable()
        exit_value = Runner(workflow, self._job, journal, past, narrator, around).run()
        assert past.begun is not None
        # If it were deleted, a runner that is killed before its exit is noted would run the whole DAG again.
        journal.start_over([self._job.claim, past.begun, Finished(exit_value)])
        lookout.close()
        return exit_value

    def _load(
        self, host: Host, journal: Journal, past: Past, narrator: Narrator, around: Surroundings
    ) -> tuple[Workflow, Past]:
        options, warnings, is_recovering = self._options, Warnings(), self._has_begun
        for name in options.files:
            narrator.say(f"Parsing {name} ...")
        dag = read_dag(host, options.files, warnings, uses_dag_dir=options.uses_dag_dir)
        rules, complaints = rules_for(host, dag, options, around.knobs)
        rescue = (
            past.begun.rescue if past.begun and is_recovering else launch.starting_point(host, options, rules)
        )
        if rescue:
            narrator.say(f"USING RESCUE DAG {rescue}")
            apply_rescue(host, dag, rescue, warnings, resets_retries=rules.resets_retries)
        if is_recovering:
            narrator.say("Running in RECOVERY mode...")
        else:
            following = min(
                max(rescue_numbers(host, options.files), default=0) + 1, rules.rescues_max, RESCUES_MAX
            )
            past = recovery.begin(
                self._pool,
                journal,
                past,
                self._job.claim,
                rescue,
                following,
                inherits=not options.names_a_start and not options.is_forced,
            )
            self._has_begun = True
            open(options.file("nodes.log"), "wb").close()
        for warning in (*warnings.lines(), *complaints):
            narrator.warn(warning)
        if dag.jobstate_log:
            narrator.keep_states(dag.jobstate_log, is_recovering=is_recovering)
        narrator.say(f"Dag contains {len(dag.nodes)} total jobs")
        return Workflow(dag, rules, self._job.cluster), past


def _explained(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.filename or 'a file of its own'}: {error.strerror}."
    return str(error) if isinstance(error, KunturError) else f"{error!r}, which is a fault in Kuntur."
