"""What the command line can say about a DAG, and how that reaches its runner."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kuntur.errors import InputError, Location
from kuntur.language.config import read_config
from kuntur.language.dag.model import Dag
from kuntur.language.dag.rules import Rules
from kuntur.language.host import Host
from kuntur.language.mistakes import located

# The fields of Rules that a flag sets to a number, and those that a pair of flags turns on or off.
NUMBER_FLAGS = {
    "idle_max": "MaxIdle",
    "nodes_max": "MaxJobs",
    "pre_max": "MaxPre",
    "post_max": "MaxPost",
    "hold_max": "MaxHold",
    "priority": "Priority",
    "rescues": "AutoRescue",
}
SWITCH_FLAGS = {
    "always_runs_post": ("AlwaysRunPost", "DontAlwaysRunPost"),
    "suppresses_mail": ("suppress_notification", "dont_suppress_notification"),
}
VALUE_FLAGS = {
    "config": "Config",
    "rescue_from": "DoRescueFrom",
    "rescue_file": "RescueFile",
    "save_file": "load_save",
    "outfile_dir": "outfile_dir",
    "verbosity": "Debug",
    "notification": "Notification",
    "program": "DAGMan",
}
BARE_FLAGS = {"uses_dag_dir": "UseDagDir", "is_forced": "Force", "imports_environment": "import_env"}
LIST_FLAGS = {"files": "Dag", "imported": "include_env", "inserted": "insert_env"}


class DagOptions(NamedTuple):
    """`overrides` has fields of Rules. The fields from `batch_name` on concern only the submission."""

    files: Sequence[str]
    overrides: Mapping[str, Any] = {}
    config: str = ""
    rescue_from: int = 0
    rescue_file: str = ""
    save_file: str = ""
    outfile_dir: str = ""
    verbosity: int = 3
    notification: str = ""
    program: str = ""
    uses_dag_dir: bool = False
    is_forced: bool = False
    imports_environment: bool = False
    imported: Sequence[str] = ()
    inserted: Sequence[str] = ()
    batch_name: str = ""
    appended: Sequence[str] = ()
    insert_file: str = ""
    updates: bool = False
    recurses: bool = False

    def file(self, suffix: str) -> str:
        return f"{self.files[0]}.{suffix}"

    @property
    def out_file(self) -> str:
        name = self.file("dagman.out")
        return os.path.join(self.outfile_dir, os.path.basename(name)) if self.outfile_dir else name

    @property
    def names_a_start(self) -> bool:
        return bool(self.rescue_from or self.rescue_file or self.save_file)

    def arguments(self) -> Iterator[str]:
        for field, flag in LIST_FLAGS.items():
            for value in getattr(self, field):
                yield from (f"-{flag}", value)
        for field, value in self.overrides.items():
            if field in NUMBER_FLAGS:
                yield from (f"-{NUMBER_FLAGS[field]}", str(int(value)))
            else:
                yield f"-{SWITCH_FLAGS[field][not value]}"
        for field, flag in VALUE_FLAGS.items():
            if (value := getattr(self, field)) != self._field_defaults[field]:
                yield from (f"-{flag}", str(value))
        yield from (f"-{flag}" for field, flag in BARE_FLAGS.items() if getattr(self, field))

    def for_subdag(self, file: str, priority: int, *, is_retry: bool) -> "DagOptions":
        """A retry goes on from the sub-DAG's rescue file, even if the whole was forced to start anew."""
        overrides = {
            field: self.overrides[field] for field in ("rescues", *SWITCH_FLAGS) if field in self.overrides
        }
        return DagOptions(
            [file],
            overrides | ({"priority": priority} if priority else {}),
            outfile_dir=self.outfile_dir and os.path.abspath(self.outfile_dir),
            verbosity=self.verbosity,
            notification=self.notification,
            program=self.program,
            uses_dag_dir=self.uses_dag_dir,
            is_forced=self.is_forced and not is_retry,
            imports_environment=self.imports_environment,
            imported=self.imported,
            inserted=self.inserted,
            updates=True,
        )


def rules_for(
    host: Host, dag: Dag, options: DagOptions, pool_knobs: Mapping[str, str]
) -> tuple[Rules, list[str]]:
    """From strongest to weakest: flags, the DAG's configuration file, `_CONDOR_` variables, the pool."""
    path, where = dag.config or (options.config, Location("-config"))
    if (
        options.config
        and len({os.path.normpath(os.path.join(host.cwd, p)) for p in (path, options.config)}) > 1
    ):
        raise InputError(
            where, cause=f"-config names another file, {options.config}", remedy="Keep one of them"
        )
    variables = {
        name.upper().removeprefix("_CONDOR_"): text
        for name, text in host.environ.items()
        if name.upper().startswith("_CONDOR_")
    }
    defaults = {
        name: text for name, text in {**pool_knobs, **variables}.items() if name.startswith("DAGMAN_")
    }
    if not path and not defaults:
        return Rules(**options.overrides), []
    # Most DAGs have no knobs, and start sooner without these.
    from kuntur.settings.dags import read_dag_rules
    from kuntur.settings.knobs import Knobs

    if path:
        with located(where):
            host.read(path)
    knobs = Knobs(read_config([os.path.join(host.cwd, path)] if path else [], defaults=defaults, environ={}))
    return Rules(**read_dag_rules(knobs)._asdict() | dict(options.overrides)), knobs.warnings()
