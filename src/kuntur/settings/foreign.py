"""HTCondor's knobs that have no meaning here, by family, and why."""

import re

_DAEMONS = "MASTER|SCHEDD|STARTD|STARTER|SHADOW|COLLECTOR|NEGOTIATOR|PROCD|KBDD|CREDD|TOOL|SHARED_PORT"

# The first pattern that matches the whole name counts.
_FAMILIES = (
    (
        r"MAX_HISTORY_\w+|(ENABLE_|ROTATE_)?HISTORY\w*|\w+_HISTORY(_\w+)?",
        "KUNTUR_HISTORY_DAYS and KUNTUR_HISTORY_RECORDS bound the history",
    ),
    (r"MAIL|CONDOR_ADMIN|CONDOR_SUPPORT_EMAIL|EMAIL_\w+", "mail leaves through SMTP_SERVER or SENDMAIL"),
    (
        r"(SEC|ALLOW|DENY|HOSTALLOW|HOSTDENY|AUTH|GSI|KERBEROS|SCITOKENS|TRUST|CREDMON|DELEGATE|FS)_\w+|CERTIFICATE_\w+",
        "invites and tokens decide who may connect, and TLS is always on",
    ),
    (
        r"(CONDOR|COLLECTOR|NEGOTIATOR|SCHEDD|CONDOR_VIEW)_HOST|(CCB|SHARED_PORT|TCP|UDP|PRIVATE_NETWORK|FLOCK)_\w+"
        r"|USE_SHARED_PORT|NETWORK_\w+|(IN_|OUT_)?(HIGH|LOW)PORT|BIND_ALL_INTERFACES|NO_DNS|(ENABLE|PREFER)_IPV[46]",
        "a pool has one port, given by --listen, and workers dial in to it",
    ),
    (r"(DC_)?DAEMON_\w+|MASTER\w*", "`kuntur server`, `worker` and `up` decide what runs"),
    (
        r"NUM_SLOTS\w*|SLOTS?_TYPE_\w+|SLOT[0-9]+_\w+|MODIFY_REQUEST_\w+|CONSUMPTION_\w+",
        "a machine is always one partitionable slot",
    ),
    (r"DEDICATED_?SCHEDULER\w*|OPENMPI_\w+", "parallel jobs run on any machine, with no set-up"),
    (r"(\w+_)?SLOT_WEIGHT", "a slot always weighs as much as its CPUs"),
    (r"PREEMPTION_(RANK\w*|\w+_STABLE)", "the order of victims is fixed"),
    (r"WANT_HOLD\w*", "SYSTEM_PERIODIC_HOLD holds jobs, and PREEMPT evicts them"),
    (
        r"DEFAULT_(JOB_MAX_RETRIES|RANK\w*|UNIVERSE|CONTAINER_IMAGE)|JOB_DEFAULT_\w+|APPEND_\w+|GRACEFULLY_REMOVE_JOBS",
        "only the submit file says what a job asks for",
    ),
    (r"DEFRAG\w*", "machines are emptied for large requests without it"),
    (
        r"NEGOTIATOR_\w+|CLAIM_\w+|\w*(_INTERVAL|_TIMESLICE)|JOB_(START|STOP)_(DELAY|COUNT)",
        "there are no cycles to tune: the pool acts when something happens",
    ),
    (r"(\w*_)?CGROUP\w*|LVM_\w+|STARTD_ENFORCE_DISK_LIMITS", "a job's stated requests are always enforced"),
    (
        r"(\w+_)?(DEBUG|LOG|LOCK)(_\w+)?|TRUNC_\w+",
        "logs are in KUNTUR_HOME/log, and MAX_DEFAULT_LOG bounds them",
    ),
    (
        r"RELEASE_DIR|LOCAL_\w+|BIN|SBIN|LIB|LIBEXEC|INCLUDE|SHARE|RUN|SPOOL|CONDOR_IDS",
        "everything lies in KUNTUR_HOME",
    ),
    (
        r"(GRIDMANAGER|GAHP|VM|XEN|JAVA|EC2|GCE|ARC|AZURE|ANNEX|BLAHPD|JOB_ROUTER|C_GAHP)(_\w+)?",
        "the grid, vm and java universes are out of scope",
    ),
    (
        rf"({_DAEMONS}|DAGMAN|DOCKER|SINGULARITY|CONTAINER|GANGLIAD?|ADSTASH|HAD?|REPLICATION|ROOSTER|PREEN|HIBERNAT\w*"
        r"|BENCHMARKS|LIBRARIAN|STATISTICS|SUBMIT|APPEND|CLASSAD|ACCOUNTANT|WINDOWS|MPI|TRANSFERER)([_.]\w+)?"
        r"|(ENABLE|DISABLE|USE|IGNORE|RESERVED|SYSTEM|JOB_(DEFAULT|TRANSFORM|RENICE|QUEUE)|MAX_(JOBS|RUNNING|TRANSFER|SHADOW))_\w+"
        r"|USER_JOB_WRAPPER|MOUNT_UNDER_SCRATCH|IS_OWNER|START_\w+|COUNT_HYPERTHREAD_CPUS|ASSIGN_CPU_AFFINITY"
        r"|(ABSENT|ADVERTISE|BACKFILL|BATCH_GAHP|BOINC|BOOTSTRAP|CHECKPOINT|CHIRP|CONDOR|CREATE|CRED|DEDICATED|DEFAULT"
        r"|ENCRYPT|ENFORCE|EXTENDED_SUBMIT|FILE_?TRANSFER|GPU_DISCOVERY|HTTP_PUBLIC|JOB|MAX|MEMORY_USAGE|MONITOR|OAUTH2"
        r"|PELICAN|QUEUE|SHUTDOWN|SLOTS_CONNECTED|SSH_TO_JOB|SSL|TRANSFER|UPDATE)_\w+|\w+_(TIMEOUT|JOB_ATTRS)"
        r"|GROUP_(SORT_EXPR|DYNAMIC_\w+)|SOFT_UID_DOMAIN|RUNBENCHMARKS|REMOTE_PRIO_FACTOR|TE?MP_DIR|ETC|HOST_ALIAS",
        "",
    ),
)


def explain(name: str) -> str | None:
    """None if the name does not look like one of HTCondor's."""
    for pattern, reason in _FAMILIES:
        if re.fullmatch(pattern, name.upper()):
            return f"{name} is an HTCondor knob that has no meaning in Kuntur{': ' * bool(reason)}{reason}."
    return None
