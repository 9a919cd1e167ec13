"""Submits nodes, many at a time, and none twice, whenever the runner or the scheduler dies."""

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kuntur.client.connection import NoPool
from kuntur.client.lookout import Lookout
from kuntur.client.pool import Pool
from kuntur.core.dag.attempts import Attempt
from kuntur.core.dag.workflow import Workflow
from kuntur.dag import launch
from kuntur.dag.journal import Journal
from kuntur.dag.options import DagOptions
from kuntur.errors import InputError, KunturError
from kuntur.language.dag.inspection import NotingHost
from kuntur.language.dag.model import Role
from kuntur.language.dag.node_jobs import Moment, NodeJobs, blamed, read_description
from kuntur.language.mistakes import located
from kuntur.protocol.dag_journal import Placing, Saved, Stage
from kuntur.protocol.jobs import JOBS_PER_SUBMISSION_MAX, ClusterSpec

HANGS_REMEMBERED_SECONDS = 60.0


class Surroundings(NamedTuple):
    pool: Pool
    options: DagOptions
    knobs: Mapping[str, str]
    environ: Mapping[str, str]
    lookout: Lookout
    warn: Callable[[str], None]


class _Unfit(NamedTuple):
    reason: str
    may_pass: bool = False


class Placer:
    def __init__(self, workflow: Workflow, jobs: NodeJobs, journal: Journal, around: Surroundings) -> None:
        self._workflow = workflow
        self._jobs = jobs
        self._journal = journal
        self._around = around
        self._directory = os.getcwd()
        self._remember_hangs_until = 0.0
        self._batch_max = 0

    def place(self, batch: list[Attempt]) -> None:
        workflow = self._workflow
        self._forget_files(time.monotonic())
        size = min(len(batch), self._batch_max or len(batch))
        submission = self._around.pool.submission()
        built: list[tuple[Attempt, ClusterSpec]] = []
        unfit: list[tuple[Attempt, _Unfit]] = []
        room = min(workflow.room_for_jobs(), JOBS_PER_SUBMISSION_MAX // 2)
        for attempt, cluster in zip(batch, submission.next_clusters(size), strict=False):
            if isinstance(result := self._build(attempt, cluster), _Unfit):
                unfit.append((attempt, result))
            else:
                built.append((attempt, result))
                room -= result.count
            if room <= 0:
                break
        workflow.give_back(batch[len(built) + len(unfit) :])
        if built:
            self._journal.add([Placing(submission.key, [_intended(*pair) for pair in built])], sync=True)
            try:
                # A node's log that is stuck must not delay the DAG.
                warnings = submission.commit([spec for _, spec in built], saw_hang=True)
            except NoPool:
                raise
            except KunturError as refusal:
                unfit += self._after_refusal([attempt for attempt, _ in built], str(refusal))
            else:
                self._batch_max *= 2 * (self._batch_max < len(batch))
                for attempt, spec in built:
                    workflow.on_placed(attempt, spec.cluster, spec.count)
                for warning in warnings:
                    self._around.warn(warning)
        for attempt, (reason, may_pass) in unfit:
            workflow.on_not_placed(attempt, reason, may_pass=may_pass)

    def _after_refusal(self, attempts: list[Attempt], reason: str) -> list[tuple[Attempt, _Unfit]]:
        """The pool does not say which node it minds, so they are tried again in smaller batches."""
        if len(attempts) == 1:
            return [(attempts[0], _Unfit(f"node {attempts[0].node.name}: {reason}"))]
        self._batch_max = len(attempts) // 2
        self._workflow.give_back(attempts)
        return []

    def _forget_files(self, now: float) -> None:
        hangs_too = now > self._remember_hangs_until
        self._around.lookout.forget(hangs_too=hangs_too)
        if hangs_too:
            self._remember_hangs_until = now + HANGS_REMEMBERED_SECONDS

    def _build(self, attempt: Attempt, cluster: int) -> ClusterSpec | _Unfit:
        node, workflow = attempt.node, self._workflow
        host = NotingHost(
            cwd=os.path.normpath(os.path.join(self._directory, node.directory)), environ=self._around.environ
        )
        moment = Moment(attempt.retry, workflow.status, len(workflow.failed))
        builder = self._jobs.builder(host, node, moment, lambda: cluster)
        builder.checks.look_through(self._around.lookout)
        try:
            file = (
                self._submit_file_of_subdag(host, attempt) if node.role is Role.SUBDAG else node.description
            )
            # The node's log is left to the pool. If it hung under a process of ours, our job could never end.
            read_description(builder, host, node, file)
        except NoPool:
            raise
        except InputError as mistake:
            return _Unfit(str(blamed(node, mistake)), host.has_missed or builder.checks.has_missed)
        except (KunturError, OSError) as error:
            return _Unfit(f"node {node.name}: {error}")
        for line in builder.warnings.lines():
            self._around.warn(line)
        return builder.finish()[0]

    def _submit_file_of_subdag(self, host: NotingHost, attempt: Attempt) -> str:
        node, rules, around = attempt.node, self._workflow.rules, self._around
        assert isinstance(node.description, str)
        options = around.options.for_subdag(
            node.description, rules.priority + node.priority, is_retry=attempt.retry > 0
        )
        if rules.writes_subdag_submits:
            with located(node.where):
                host.read(node.description)
            launch.prepare(host, options, around.pool, around.knobs, around.warn, inspects=False)
        return options.file("condor.sub")


def _intended(attempt: Attempt, spec: ClusterSpec) -> Saved:
    return Saved(
        attempt.node.name, Stage.SUBMITTED, attempt.retry, spec.cluster, spec.count, attempt.pre_return
    )
