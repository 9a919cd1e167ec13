"""Runs a DAG: what happened goes in, and records and effects come out. It has no I/O or clock.

A node goes through its PRE script, its jobs and its POST script, and the last of these to run decides.
"""

import heapq
from collections.abc import Mapping
from itertools import count

from kuntur.core.dag.attempts import NOT_SUBMITTED, REMOVED, SKIPPED, Attempt
from kuntur.core.dag.board import Board
from kuntur.core.dag.effects import (
    KillScripts,
    Outlet,
    RemoveJobs,
    RunScript,
    WriteRescue,
)
from kuntur.core.dag.lines import ReadyLine, ScriptLines
from kuntur.core.dag.script_words import script_words
from kuntur.core.dag.tracker import Tracker
from kuntur.language.dag.model import Dag, Node, Role, ScriptKind
from kuntur.language.dag.rules import Rules
from kuntur.protocol.dag_journal import DagStatus, Ending, Saved, Stage
from kuntur.protocol.updates import Update

BATCH_NODES = 100
# While plenty of jobs are idle, nodes wait this long for company, since each submission costs three syncs.
TOP_UP_SECONDS = 0.5
# How long the FINAL node waits for removed jobs to stop. One on a silent machine may take its whole lease.
FINAL_PATIENCE_SECONDS = 60.0
EXIT_REMOVED = 2


class Workflow:
    """Set `now` and `is_halted`, report what has happened, call `advance`, and take from `out`.

    `attempts` has the nodes that have begun and not ended, and `ended` the last word on the others.
    """

    def __init__(self, dag: Dag, rules: Rules, cluster: int) -> None:
        self.dag = dag
        self.rules = rules
        self.board = Board(dag)
        self.now = 0.0
        self.is_halted = False
        self.ending: Ending | None = None
        self.exit_value: int | None = None
        self.attempts: dict[Node, Attempt] = {}
        self.ended: dict[Node, Saved] = {}
        self.failed: list[Node] = []
        self.out = Outlet()
        self.tracker = Tracker(rules, self.out, self._on_hold)
        self.scripts = ScriptLines({"PRE": rules.pre_max, "POST": rules.post_max, "HOLD": rules.hold_max})
        self._cluster = cluster
        self._ready = ReadyLine(dag.limits)
        self._timers: list[tuple[float, int, Attempt, ScriptKind | None]] = []
        self._timer_numbers = count()
        self._saved: Mapping[str, Saved] = {}
        self._services: set[Node] = set()
        self._placed_at = self._ended_at = float("-inf")
        self._is_winding_up = False
        self._ended_edition = -1

    @property
    def status(self) -> DagStatus:
        if self.ending and self.ending.status is not DagStatus.OK:
            return self.ending.status
        return DagStatus.NODE_FAILED if self.failed else DagStatus.OK

    def start(self, saved: Mapping[str, Saved], ending: Ending | None) -> None:
        """Takes up where an earlier runner's records left off, if there are any."""
        self._saved = saved
        over = []
        for node in self.dag.nodes:
            last = saved.get(node.name)
            if last and last.stage is Stage.SUBMITTED:
                self._begin(node)
            elif node.is_done or (last and last.stage in (Stage.DONE, Stage.ERROR)):
                self._settle(node, last if last and not node.is_done else Saved(node.name, Stage.DONE))
                over.append(node)
        for node in over:
            self.board.pass_on(node)
        if ending:
            self._end(ending)
        for node in () if ending else self.dag.nodes:
            if node is not self.dag.final and self.board.is_free(node):
                self._begin(node)

    # What the runner reports.

    def on_removed(self) -> None:
        if self.ending is None or self.ending.status is not DagStatus.RM:
            self._end(Ending(DagStatus.RM, EXIT_REMOVED))

    def on_script_end(self, number: int, value: int, last_words: str = "") -> None:
        """`value` is the exit status, or minus the signal."""
        attempt, kind = self.scripts.end(number)
        node, script = attempt.node, attempt.node.scripts[kind]
        if value == script.defer_status:
            self.out.say(f"Deferring {kind} script of node {node.name} for {script.defer_seconds} seconds.")
            self._wait(script.defer_seconds, attempt, kind)
            return
        fate = f"died on signal {-value}" if value < 0 else f"failed with status {value}"
        if kind == "POST":
            self.out.tell(attempt, "POST_SCRIPT_TERMINATED")
        self.out.tell(attempt, f"{kind}_SCRIPT_{'FAILURE' if value else 'SUCCESS'}")
        word = "Node" if value > 0 and kind == "PRE" else "node"
        self.out.say(f"{kind} Script of {word} {node.name} {fate if value else 'completed successfully.'}")
        if last_words:
            self.out.say(f"  It said: {last_words}")
            fate += f": {last_words.splitlines()[-1].rstrip('.')}"
        if kind == "PRE":
            self._after_pre(attempt, value, f"PRE Script {fate}")
        elif kind == "POST":
            before = f"{attempt.detail} and " if attempt.has_failed else ""
            self._conclude(attempt, value, f"{before}POST Script {fate}")

    def on_placed(self, attempt: Attempt, cluster: int, jobs: int) -> None:
        self.tracker.add(attempt, cluster, jobs)
        self.board.set(attempt.node, Stage.SUBMITTED)
        self.out.records.append(attempt.saved(Stage.SUBMITTED))
        self.out.say(f"Submitting HTCondor Node {attempt.node.name} job(s)...")
        self.out.say(f"\tassigned HTCondor ID ({cluster}.0.0)")
        for proc in range(jobs):
            self.out.tell(attempt, "SUBMIT", proc)

    def on_not_placed(self, attempt: Attempt, reason: str, *, may_pass: bool) -> None:
        """A failure `may_pass` if a file is missing, which a shared file system may show only later."""
        self._ready.free(attempt)
        if attempt.node not in self.attempts:
            return  # The failure of another node of its batch has aborted the DAG.
        attempt.submit_failures += 1
        self.out.say(f"ERROR: {reason}")
        self.out.tell(attempt, "SUBMIT_FAILURE")
        if may_pass and attempt.submit_failures < self.rules.submit_attempts and not self.ending:
            tries, seconds = attempt.submit_failures, 2 ** (attempt.submit_failures - 1)
            self.out.say(
                f"Job submit try {tries}/{self.rules.submit_attempts} failed, will try again in {seconds} s."
            )
            self._wait(seconds, attempt, None)
            return
        attempt.may_retry, attempt.has_failed = False, True
        attempt.value, attempt.detail = NOT_SUBMITTED, f"Job submit failed: {reason.rstrip('.')}"
        self._after_jobs(attempt)

    def give_back(self, attempts: list[Attempt]) -> None:
        for attempt in reversed(attempts):
            self._ready.free(attempt)
            self._ready.add(attempt, in_front=True)

    def on_update(self, update: Update) -> None:
        self.board.edition += update.cluster in self.tracker.queued
        if attempt := self.tracker.take_in(update):
            self._ready.free(attempt)
            self._after_jobs(attempt)

    # What the runner asks.

    def advance(self) -> list[Attempt]:
        """Returns the nodes to submit. Each must be reported as placed or not, or be given back."""
        while self._timers and self._timers[0][0] <= self.now:
            _, _, attempt, kind = heapq.heappop(self._timers)
            if kind:
                self.scripts.add(attempt, kind)
            else:
                self._ready.add(attempt, in_front=True)
        batch = self._take_batch()
        if not batch:
            self._consider_ending()
        for number, attempt, kind in self.scripts.start(
            "POST", "HOLD", *(() if self._is_paused else ("PRE",))
        ):
            self.out.say(f"Running {kind} script of Node {attempt.node.name}...")
            self.out.tell(attempt, f"{kind}_SCRIPT_STARTED")
            self.out.effects.append(
                RunScript(
                    number,
                    attempt.node,
                    kind,
                    script_words(attempt, kind, self.board, self._cluster, self.status),
                )
            )
        return batch

    def next_turn(self) -> float:
        """When `advance` must be called again, if nothing happens before."""
        times = [self._timers[0][0] if self._timers else float("inf")]
        if self._room() and self._ready.has_any():
            times.append(self._next_placement())
        if self.ending and self.dag.final and self.board.is_free(self.dag.final):
            times.append(self._ended_at + FINAL_PATIENCE_SECONDS)
        return min(times)

    def room_for_jobs(self) -> float:
        """The FINAL node never waits for room."""
        return float("inf") if self.ending else self.tracker.room

    # Submission.

    @property
    def _is_paused(self) -> bool:
        return self.is_halted and not self.ending

    def _room(self) -> int:
        room = min(1 if self.rules.submit_delay else BATCH_NODES, self.room_for_jobs())
        if self.rules.nodes_max and not self.ending:
            services = sum(self.attempts[node].cluster in self.tracker.queued for node in self._services)
            room = min(room, self.rules.nodes_max - len(self.tracker.queued) + services)
        return 0 if self._is_paused else max(0, int(room))

    def _next_placement(self) -> float:
        is_well_stocked = self.room_for_jobs() < self.rules.idle_max // 10
        return self._placed_at + max(self.rules.submit_delay, TOP_UP_SECONDS * is_well_stocked)

    def _take_batch(self) -> list[Attempt]:
        batch: list[Attempt] = []
        for _ in range(self._room() if self.now >= self._next_placement() else 0):
            if not self._ready.has_any():
                break
            attempt = self._ready.take()
            if not attempt.node.is_noop:
                batch.append(attempt)
                continue
            # Its end may abort the DAG, which must not happen while a batch is on its way.
            if batch and attempt.node.abort_on is not None:
                self.give_back([attempt])
                break
            self._ready.free(attempt)
            self.out.tell(attempt, "JOB_SUCCESS", value=0)
            self._after_jobs(attempt)
        if batch:
            self._placed_at = self.now
        return batch

    # The life of a node.

    def _begin(self, node: Node) -> None:
        last = self._saved.get(node.name)
        if last is None and node.save_file:
            self.out.effects.append(WriteRescue(node))
        last = last or Saved(node.name, Stage.NOT_READY)
        attempt = self.attempts[node] = Attempt(node, last.retry, last.pre_return)
        if node.role is Role.SERVICE:
            self._services.add(node)
        if last.stage is Stage.SUBMITTED:
            self._ready.occupy(attempt)
            self.tracker.add(attempt, last.cluster, last.count)
            self.board.set(attempt.node, Stage.SUBMITTED)
        else:
            self._line_up(attempt, needs_pre=last.stage is Stage.NOT_READY)

    def _line_up(self, attempt: Attempt, *, needs_pre: bool) -> None:
        node = attempt.node
        if needs_pre and "PRE" in node.scripts:
            self.board.set(node, Stage.PRERUN)
            self.scripts.add(attempt, "PRE")
            return
        self.board.set(node, Stage.READY)
        is_urgent = self.rules.is_depth_first or node.role is Role.SERVICE
        self._ready.add(attempt, in_front=is_urgent or (attempt.retry > 0 and self.rules.retries_first))

    def _after_pre(self, attempt: Attempt, value: int, detail: str) -> None:
        node, attempt.pre_return = attempt.node, value
        if value and value == node.pre_skip:
            self.out.say(f"PRE_SKIP return value {value} indicates we are done with node {node.name}")
            self._conclude(attempt, 0, "")
        elif not value and node.abort_on == 0:
            self._abort(node, 0)
        elif not value:
            self.out.records.append(attempt.saved(Stage.READY))
            self._line_up(attempt, needs_pre=False)
        elif self.rules.always_runs_post and "POST" in node.scripts and value != node.abort_on:
            attempt.has_failed, attempt.value, attempt.detail = True, SKIPPED, detail
            self._after_jobs(attempt)
        else:
            self._conclude(attempt, value, detail)

    def _on_hold(self, attempt: Attempt) -> None:
        if "HOLD" in attempt.node.scripts and not self.ending:
            self.scripts.add(attempt, "HOLD")

    def _after_jobs(self, attempt: Attempt) -> None:
        node = attempt.node
        if "POST" not in node.scripts:
            self._conclude(attempt, attempt.value if attempt.has_failed else 0, attempt.detail)
        elif self._is_cut_short(node):
            self._conclude(attempt, REMOVED, attempt.detail or "The DAG was stopped before the POST script")
        else:
            self.board.set(node, Stage.POSTRUN)
            self.scripts.add(attempt, "POST")

    def _is_cut_short(self, node: Node) -> bool:
        return self.ending is not None and node is not self.dag.final

    def _conclude(self, attempt: Attempt, value: int, detail: str) -> None:
        node = attempt.node
        aborts = value == node.abort_on and not self.ending
        may_retry = attempt.may_retry and value != node.unless_exit and not aborts and not self.ending
        if value and may_retry and attempt.retry < node.retries:
            again = self.attempts[node] = Attempt(node, attempt.retry + 1)
            self.out.say(f"Retrying node {node.name} (retry #{again.retry} of {node.retries})...")
            self.out.records.append(again.saved(Stage.NOT_READY))
            self._line_up(again, needs_pre=True)
            return
        self._drop(node)
        if aborts:
            # First, or a runner that died between the two records would carry on as if nothing had happened.
            self._abort(node, value)
        retried = f" (after {attempt.retry} node retries)" if node.retries else ""
        attempt.detail = f"{detail}{retried}" if value else ""
        self.out.records.append(last := attempt.saved(Stage.ERROR if value else Stage.DONE))
        self._settle(node, last)
        for child in self.board.pass_on(node):
            if not self.ending:
                self._begin(child)

    def _drop(self, node: Node) -> None:
        del self.attempts[node]
        self._services.discard(node)

    def _settle(self, node: Node, last: Saved) -> None:
        self.ended[node] = last
        self.board.set(node, last.stage)
        if last.stage is Stage.ERROR and node.role is not Role.SERVICE:
            self.failed.append(node)

    # The end of the DAG.

    def _abort(self, node: Node, value: int) -> None:
        self.out.say(f"Aborting DAG because node {node.name} returned {value}, its ABORT-DAG-ON value")
        exit_value = value & 0xFF if node.abort_return is None else node.abort_return
        self._end(Ending(DagStatus.OK if node.abort_return == 0 else DagStatus.ABORT, exit_value))

    def _end(self, ending: Ending) -> None:
        was_ending, self.ending, self._ended_at = self.ending, ending, self.now
        self.out.records.append(ending)
        self.board.edition += 1
        if was_ending:
            return
        if ending.exit_value:
            self.out.say("Aborting DAG...")
            self.out.effects.append(WriteRescue())
        if self.scripts.running:
            self.out.effects = [effect for effect in self.out.effects if not isinstance(effect, RunScript)]
            self.out.effects.append(KillScripts())
        for line in (self.scripts, self._ready, self._timers):
            line.clear()
        for node in [
            node for node, attempt in self.attempts.items() if attempt.cluster not in self.tracker.queued
        ]:
            self._drop(node)
            self.board.set(node, Stage.NOT_READY)
        self._ended_edition = self.board.edition
        self._remove_jobs(Role.JOB, Role.SUBDAG)

    def _remove_jobs(self, *roles: Role) -> None:
        if clusters := [
            cluster for cluster, attempt in self.tracker.queued.items() if attempt.node.role in roles
        ]:
            reason = f"its DAG, job {self._cluster}.0, is ending"
            self.out.effects.append(RemoveJobs([(cluster, None) for cluster in clusters], reason))

    def _consider_ending(self) -> None:
        final, counts = self.dag.final, self.board.counts
        if not self.ending:
            if len(self.attempts) == len(self._services):
                self._end(Ending(self.status, int(bool(self.failed))))
            elif self.is_halted and not (
                counts[Stage.SUBMITTED] or counts[Stage.POSTRUN] or self.scripts.running
            ):
                self._end(Ending(DagStatus.HALTED, 1))
            else:
                return
        assert self.ending
        is_quiet = len(self.attempts) == len(self._services)
        if final and self.board.is_free(final):
            if is_quiet or self.now >= self._ended_at + FINAL_PATIENCE_SECONDS:
                self.out.say("Starting final node...")
                self._begin(final)
        elif is_quiet and not self._is_winding_up:
            self._is_winding_up = True
            self._remove_jobs(Role.SERVICE)
        if self._is_winding_up and not self.attempts:
            self.exit_value = int(self.board.stage(final) is Stage.ERROR) if final else self.ending.exit_value
            # The rescue file lacks the nodes that have ended since, and if only FINAL failed there is none.
            if (self.exit_value or self.ending.exit_value) and self.board.edition != self._ended_edition:
                self.out.effects.append(WriteRescue())

    def _wait(self, seconds: float, attempt: Attempt, script: ScriptKind | None) -> None:
        heapq.heappush(self._timers, (self.now + seconds, next(self._timer_numbers), attempt, script))
