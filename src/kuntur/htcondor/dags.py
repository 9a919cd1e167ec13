"""The options of `Submit.from_dag`, which are named after the flags of `condor_submit_dag`."""

from collections.abc import Mapping
from typing import Any

from kuntur.api.dags import checked
from kuntur.api.errors import warn
from kuntur.client.pool import connect
from kuntur.dag import launch
from kuntur.dag.options import BARE_FLAGS, NUMBER_FLAGS, SWITCH_FLAGS, VALUE_FLAGS, DagOptions
from kuntur.htcondor.errors import HTCondorException, lacks, translated
from kuntur.language.host import Host
from kuntur.language.values import boolean, integer


def _key(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


# The fields of DagOptions, or of its overrides, and the names that `htcondor2` has for them.
_NAMES = {
    **NUMBER_FLAGS,
    **BARE_FLAGS,
    **VALUE_FLAGS,
    "always_runs_post": "AlwaysRunPost PostRun",
    "suppresses_mail": "SuppressNotification",
    "config": "Config ConfigFile",
    "save_file": "load_save SaveFile",
    "verbosity": "Debug DebugLevel",
    "program": "DAGMan DagmanPath",
    "imported": "include_env GetFromEnv",
    "inserted": "insert_env AddToEnv",
    "batch_name": "BatchName",
    "updates": "UpdateSubmit",
    "recurses": "do_recurse Recurse",
}
_FIELDS = {_key(name): field for field, names in _NAMES.items() for name in names.split()}


def submit_text(path: str, given: Mapping[str, int | bool | str]) -> str:
    """Checks the DAG, and writes the submit file of its own job."""
    fields: dict[str, Any] = {}
    overrides: dict[str, int] = {}
    with translated():
        for name, value in given.items():
            if (field := _FIELDS.get(_key(name))) is None:
                raise HTCondorException(lacks(f"the DAG option {name}"))
            default, text = DagOptions._field_defaults.get(field), str(value)
            if field in NUMBER_FLAGS or field in SWITCH_FLAGS:
                overrides[field] = integer(text)
            elif isinstance(default, int):
                fields[field] = boolean(text) if isinstance(default, bool) else integer(text)
            else:
                fields[field] = text if isinstance(default, str) else [text]
        host, pool, options = Host(), connect(), checked(DagOptions([path], overrides, **fields))
        prepared = launch.prepare(host, options, pool, launch.knobs_of(pool), warn)
        return host.read(prepared.submit_file).decode(errors="surrogateescape")
