"""The routes of the HTTP API. A part with a protocol file of its own may keep its rows there.

Commands do not import this table, since it loads the messages of every route.
"""

from types import NoneType
from typing import Any

from kuntur.protocol import access, api, chirp, configuration, peek, shares
from kuntur.protocol.jobs import SUBMISSION_BYTES_MAX, JobRows
from kuntur.protocol.route import Route

BROWSER_ACTIONS = ("hold", "release", "remove")

POOL = Route(
    "/v1/pool",
    "Name the pool and the caller, and count the jobs",
    "user",
    NoneType,
    api.PoolInfo,
    browsers=True,
)
OPENAPI = Route("/v1/openapi.json", "Describe this API", "user", NoneType, dict[str, Any])

RESERVE = Route("/v1/reservations", "Reserve a cluster number", "submitter", api.Reserve, api.Reserved)
SUBMIT = Route(
    "/v1/submissions", "Queue jobs", "user", api.Submit, api.Submitted, request_bytes_max=SUBMISSION_BYTES_MAX
)
JOBS = Route("/v1/jobs", "List jobs in the queue", "user", api.JobQuery, JobRows, form="lines")
HISTORY = Route("/v1/history", "List jobs that have left", "user", api.HistoryQuery, JobRows, form="lines")
ANALYSES = Route(
    "/v1/analyses", "Compare jobs with the machines", "user", api.JobQuery, api.Analysis, form="lines"
)
FINDINGS = Route("/v1/findings", "Say what is the matter with jobs", "user", api.JobQuery, api.Findings)
ACT = Route("/v1/actions", "Hold, release, remove or edit jobs", "user", api.Act, api.Acted, browsers=True)
PROGRESS = Route("/v1/progress", "Count or wait for clusters' jobs", "user", api.ProgressQuery, api.Progress)
LOG_BACKLOG = Route("/v1/log-backlog", "Count what a job log lacks", "user", api.LogQuery, api.LogBacklog)
TAIL = Route("/v1/tails", "Read a running job's output", "user", peek.TailQuery, peek.Tail)

MACHINES = Route("/v1/machines", "List the machines' slots", "user", api.MachineQuery, api.Machines)
DRAIN = Route("/v1/drains", "Drain a machine, or stop draining it", "admin", api.Drain, api.Draining)
FETCH_LOG = Route("/v1/logs", "Read a daemon's log", "admin", peek.LogFetch, peek.Piece, browsers=True)

SHARES = Route("/v1/shares", "List usage and priorities", "user", NoneType, shares.Shares)
EDIT_SHARE = Route("/v1/shares", "Change usage or a priority", "admin", shares.EditShare, shares.ShareEdited)

CONFIGURATION = Route("/v1/configuration", "List the knobs", "user", NoneType, configuration.Configuration)
RECONFIGURE = Route(
    "/v1/reconfigurations",
    "Read the configuration again",
    "admin",
    configuration.Reconfigure,
    configuration.Reconfigured,
)

CREDENTIALS = Route("/v1/credentials", "List credentials", "user", NoneType, access.Credentials)
ISSUE = Route("/v1/credentials", "Make an invite or a token", "user", access.Issue, access.Issued)
REVOKE = Route("/v1/revocations", "Revoke credentials", "user", access.Revoke, access.Credentials)

SPOOL_TICKET = Route(
    "/v1/spool-tickets", "Get a ticket for spooled files", "user", api.SpoolAccess, api.Ticket, internal=True
)
LINK = Route(
    "/v1/link", "Open a worker's link", "worker", NoneType, NoneType, form="websocket", internal=True
)
# These two are read before their sender is known, and so must be small.
ENROL = Route(
    "/v1/enrolments",
    "Trade an invite for a worker's credential",
    "invite",
    access.Enrol,
    access.Issued,
    internal=True,
    request_bytes_max=4096,
)
CHIRP = Route(
    "/v1/chirps",
    "Serve a running job's chirp call",
    "job",
    chirp.Chirp,
    chirp.Chirped,
    internal=True,
    request_bytes_max=512 << 10,
)
