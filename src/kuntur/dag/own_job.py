"""The job as which a runner runs."""

import os
import re
from collections.abc import Mapping

from kuntur.classad.engine import TextScope, quote
from kuntur.client.pool import Pool
from kuntur.core import gpus, program, values
from kuntur.errors import KunturError
from kuntur.language.arguments import split_environment
from kuntur.protocol import chirp
from kuntur.protocol.api import Act, JobId, JobQuery, Selection
from kuntur.protocol.dag_journal import Claim
from kuntur.protocol.jobs import Ad

_PASSED_ON = {"accounting_group": "acctgroup", "accounting_group_user": "acctgroupuser"}
_FROM_THE_WORKER = {
    *map(os.fsdecode, (*program.THREAD_VARIABLES, *program.CACHE_VARIABLES, *program.TEMPORARY_VARIABLES)),
    *("_CONDOR_JOB_AD", "_CONDOR_MACHINE_AD", "_CONDOR_SCRATCH_DIR", "_CONDOR_JOB_IWD", "_CONDOR_SLOT"),
    *map(os.fsdecode, gpus.environment(TextScope({}), ())),
    *("BATCH_SYSTEM", chirp.POOL_VARIABLE, chirp.TICKET_VARIABLE),
}


class OwnJob:
    def __init__(self, pool: Pool, dag_file: str) -> None:
        self._pool = pool
        self.cluster = _own_cluster()
        self._selection = Selection([JobId(self.cluster, 0)])
        ads = [ad for rows in pool.jobs(JobQuery(self._selection)) for ad in rows.ads()]
        if not ads:
            raise KunturError(f"Job {self.cluster}.0 is no longer in the queue.")
        self._ad = TextScope(ads[0])
        self.claim = Claim(self.cluster, values.string(self._ad, "globaljobid"))
        self.parent = values.whole(self._ad, "dagmanjobid")
        self._batch_name = (
            values.string(self._ad, "jobbatchname") or f"{os.path.basename(dag_file)}+{self.cluster}"
        )
        self._batch_id = values.string(self._ad, "jobbatchid") or f"{self.cluster}.0"

    def batch_attributes(self) -> Ad:
        return {"JobBatchName": quote(self._batch_name), "JobBatchId": quote(self._batch_id)}

    def commands_for_nodes(self) -> dict[str, str]:
        given = {
            command: text for command, key in _PASSED_ON.items() if (text := values.string(self._ad, key))
        }
        return {"batch_name": self._batch_name, "batch_id": self._batch_id, **given}

    def environment(self) -> Mapping[str, str]:
        """For scripts and `getenv`. Our worker's OMP_NUM_THREADS=1 would hobble each node that copied it."""
        given = split_environment(values.string(self._ad, "environment"))
        found = {name: text for name, text in os.environ.items() if name not in _FROM_THE_WORKER}
        return {**given, **found, "CONDOR_ID": f"{self.cluster}.0"}

    def hold(self, reason: str) -> None:
        self._pool.act(Act("hold", self._selection, values.readable(reason)))


def _own_cluster() -> int:
    try:
        with open(os.environ["_CONDOR_JOB_AD"], "rb") as file:
            return int(re.findall(rb"(?m)^ClusterId = ([0-9]+)$", file.read())[0])
    except (KeyError, OSError, IndexError):
        raise KunturError("This command runs only as a DAG's job. Use `kuntur submit_dag FILE`.") from None
