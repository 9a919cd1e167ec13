"""The loop of a DAG's runner. It sleeps until a job changes, a script ends or a signal comes."""

import math
import os
import signal
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from kuntur.client.following import Feed
from kuntur.core.dag import progress
from kuntur.core.dag.effects import Effect, Happened, KillScripts, RemoveJobs, RunScript, Say, WriteRescue
from kuntur.core.dag.workflow import Workflow
from kuntur.dag import recovery
from kuntur.dag.journal import Journal, Past
from kuntur.dag.narration import Narrator
from kuntur.dag.own_job import OwnJob
from kuntur.dag.placing import Placer, Surroundings
from kuntur.dag.scripts import ScriptEnd, Scripts
from kuntur.dag.side_files import SideFiles
from kuntur.language.dag.node_jobs import Heritage, NodeJobs
from kuntur.protocol.api import Acted, JobId, Selection
from kuntur.protocol.dags import DAG_REPORT, DagReport
from kuntur.protocol.jobs import Status
from kuntur.protocol.updates import Update

# How often, at most, progress is told. The halt file is looked for as often.
REPORT_SECONDS = 0.5
TABLE_SECONDS = 2.0
# A scheduler that has been restarted lacks the picture.
REPEAT_SECONDS = 15.0

_NEWS, _REMOVED = "news", "removed"


class Runner:
    def __init__(
        self,
        workflow: Workflow,
        job: OwnJob,
        journal: Journal,
        past: Past,
        narrator: Narrator,
        around: Surroundings,
    ) -> None:
        assert past.begun is not None
        self._workflow = workflow
        self._job = job
        self._journal = journal
        self._past = past
        self._narrator = narrator
        self._around = around
        self._inbox: SimpleQueue[ScriptEnd | str] = SimpleQueue()
        self._scripts = Scripts(around.environ, self._inbox.put)
        self._files = SideFiles(workflow, around.options, past.begun, narrator.warn)
        heritage = Heritage(
            job.cluster, os.path.abspath(around.options.file("nodes.log")), job.commands_for_nodes()
        )
        self._placer = Placer(workflow, NodeJobs(workflow.dag, workflow.rules, heritage), journal, around)
        self._reported = self._tabled = (-math.inf, -1)

    def run(self) -> int:
        workflow, pool = self._workflow, self._around.pool
        signal.signal(signal.SIGUSR1, lambda *_: self._inbox.put(_REMOVED))
        with pool.follow(Selection(), dag=self._job.cluster, patience=math.inf, wake=self._wake) as feed:
            # The feed comes first, so that nothing can fall between it and what recovery finds.
            present = feed.present()
            present += recovery.settle_doubts(pool, self._journal, self._past)
            workflow.now = time.monotonic()
            workflow.start(self._past.saved, self._past.ending)
            self._take_in(present)
            while workflow.exit_value is None:
                self._turn(feed)
        self._wind_up()
        return workflow.exit_value

    def _wake(self) -> None:
        self._inbox.put(_NEWS)

    def _turn(self, feed: Feed) -> None:
        workflow = self._workflow
        self._look_for_halt()
        workflow.now = time.monotonic()
        batch = workflow.advance()
        self._perform()
        if batch:
            self._placer.place(batch)
            self._perform()
        if workflow.exit_value is None:
            self._report()
            self._narrator.flush()
            self._wait(min(workflow.next_turn() - time.monotonic(), REPORT_SECONDS), feed)

    def _wait(self, seconds: float, feed: Feed) -> None:
        letters = []
        with suppress(Empty):
            letters.append(self._inbox.get(timeout=max(0, seconds)))
            while True:
                letters.append(self._inbox.get_nowait())
        self._workflow.now = time.monotonic()
        if _REMOVED in letters:
            self._workflow.on_removed()
        self._take_in(feed.take(0))
        for end in letters:
            if isinstance(end, ScriptEnd) and end.number in self._workflow.scripts.running:
                self._workflow.on_script_end(end.number, end.value, end.last_words)

    def _take_in(self, updates: list[Update]) -> None:
        # First, or the nodes that were removed along with us would pass for failures, and be retried.
        if any(update.cluster == self._job.cluster and update.status is Status.REMOVED for update in updates):
            self._workflow.on_removed()
        for update in updates:
            self._workflow.on_update(update)

    def _look_for_halt(self) -> None:
        path = self._around.options.file("halt")
        if (is_halted := os.path.exists(path)) != self._workflow.is_halted:
            self._workflow.is_halted = is_halted
            self._narrator.say(
                f"DAG is halted because {path} exists" if is_halted else "DAG is no longer halted"
            )

    def _perform(self) -> None:
        records, effects = self._workflow.out.take()
        self._journal.add(records)
        for effect in effects:
            self._carry_out(effect)

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case Say(text):
                self._narrator.remark(text)
            case Happened():
                self._narrator.tell(effect)
            case RunScript():
                self._scripts.start(effect)
            case KillScripts():
                self._scripts.kill_all()
            case RemoveJobs(jobs, reason):
                recovery.remove(self._around.pool, [JobId(*job) for job in jobs], reason)
            case WriteRescue(None):
                is_first = not self._files.rescue
                self._files.write_rescue()
                if is_first and self._files.rescue:
                    self._narrator.say(f"Writing Rescue DAG to {self._files.rescue}...")
            case WriteRescue(node) if node:
                self._files.write_save_point(node)

    def _report(self) -> None:
        now, edition = time.monotonic(), self._workflow.board.edition
        if now >= self._reported[0] + (REPEAT_SECONDS if edition == self._reported[1] else REPORT_SECONDS):
            self._reported = (now, edition)
            self._tell_the_pool()
        if now >= self._tabled[0] + TABLE_SECONDS and edition != self._tabled[1]:
            self._tabled = (now, edition)
            self._narrator.table(self._workflow)
        self._files.update()

    def _tell_the_pool(self) -> None:
        workflow, wall = self._workflow, time.time()
        edits = self._job.batch_attributes() | progress.attributes(workflow, wall)
        report = DagReport(self._job.cluster, progress.picture(workflow, wall, self._files.rescue), edits)
        self._around.pool.connection.call(DAG_REPORT.path, report, Acted)

    def _wind_up(self) -> None:
        self._scripts.kill_all()
        self._files.update(is_last=True)
        self._files.write_metrics(self._job.parent)
        self._tell_the_pool()
        self._narrator.sum_up(self._workflow)
