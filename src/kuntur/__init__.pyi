from kuntur.api.errors import KunturError as KunturError
from kuntur.api.errors import KunturWarning as KunturWarning
from kuntur.api.errors import NoPool as NoPool
from kuntur.api.errors import TaskError as TaskError
from kuntur.api.errors import WaitTimeout as WaitTimeout
from kuntur.api.executor import Executor as Executor
from kuntur.api.jobs import JobId as JobId
from kuntur.api.jobs import JobState as JobState
from kuntur.api.jobs import JobStatus as JobStatus
from kuntur.api.jobs import Submission as Submission
from kuntur.api.pool import Pool as Pool
from kuntur.api.pool import connect as connect

__version__: str
