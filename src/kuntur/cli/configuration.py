"""`kuntur config_val` and `kuntur reconfig`."""

import os

from kuntur.cli import selecting
from kuntur.cli.flags import Arguments, Flag, Syntax
from kuntur.cli.terminal import advise, printable, write
from kuntur.client import admin
from kuntur.client.connection import NoPool
from kuntur.client.pool import connect
from kuntur.protocol.configuration import Knob, Reconfigure, Reconfigured
from kuntur.system.home import Home

CONFIG_VAL = Syntax(
    "config_val",
    "NAME...",
    "Prints knobs as the running scheduler has them or, if there is none, as KUNTUR_HOME/config sets them.",
    [
        Flag("du[mp]", "", "Print every knob, or those whose names contain one of the NAMEs"),
        Flag("v[erbose]", "", "Say where each is set"),
        Flag("raw", "", "Leave macros unexpanded"),
        Flag("ex[pand]", "", "Expand macros, which -dump otherwise does not"),
        Flag("root[-config]", "FILE", "Read this file after the home's, and ask no scheduler"),
        Flag("sc[hedd] ne[gotiator] col[lector]", "", "Fail unless the scheduler answers"),
        selecting.POOL,
        selecting.NAME,
    ],
    ["kuntur config_val UID_DOMAIN", "kuntur config_val -dump -verbose LIMIT"],
    unsupported="set unset rset runset sum[mary] def[ault] tr[ace] deb[ug] ev[aluate] us[ed] un[used] "
    "conf[ig] wr[iteconfig] mac[ro] mix[edcase] loc[al-name] sub[system] ad[dress] mas[ter] st[artd]",
)
RECONFIG = Syntax(
    "reconfig",
    "[MACHINE]...",
    "Has the configuration read again, with no job disturbed: by the scheduler and the worker beside it,\n"
    "or by the machines named. A file with a mistake changes nothing. For administrators.",
    [
        Flag("al[l]", "", "The scheduler and every machine"),
        Flag("n[ame]", "MACHINE", "This machine"),
        Flag("sc[hedd] ne[gotiator] col[lector]", "", "Only the scheduler"),
        Flag("st[artd]", "", "Only workers"),
        selecting.POOL,
    ],
    ["kuntur reconfig", "kuntur reconfig node7", "kuntur reconfig -all"],
    unsupported="ad[dr] con[straint] dae[mon] mas[ter] deb[ug] v[ersion]",
)


def config_val(argv: list[str]) -> int:
    arguments = CONFIG_VAL.parse(argv)
    names, is_dump = arguments.operands, arguments.has("dump")
    if not names and not is_dump:
        raise CONFIG_VAL.error("Name a knob, or give -dump.")
    knobs = {knob.name.lower(): knob for knob in _knobs(arguments)}
    is_raw = (arguments.last("raw", "expand") or ("raw" if is_dump else "")) == "raw"
    if is_dump:
        names = [
            knob.name for key, knob in knobs.items() if any(name.lower() in key for name in names or [""])
        ]
    status = 0
    for name in names:
        if (knob := knobs.get(name.lower())) is None:
            advise(f"Not defined: {printable(name)}")
            status = 1
            continue
        value = knob.raw if is_raw else knob.value
        write([f"{name} = {value}\n" if is_dump or arguments.has("verbose") else f"{value}\n"])
        if arguments.has("verbose"):
            write([f" # at: {knob.source or '<Default>'}\n", f" # raw: {name} = {knob.raw}\n\n"])
    return status


def _knobs(arguments: Arguments) -> list[Knob]:
    """As in HTCondor, this process's own _CONDOR_ variables count unless a daemon is asked for."""
    must_ask, path = arguments.has("schedd", "name", "pool"), arguments.value("root-config")
    if must_ask and path:
        raise CONFIG_VAL.error("-root-config reads a file, so it cannot go with flags that ask the pool.")
    if not path:
        try:
            knobs = admin.configuration(selecting.chosen_pool(arguments))
            own = (name for name in os.environ if name.upper().startswith("_CONDOR_") and not must_ask)
            return [*knobs, *(Knob(name[8:], os.environ[name], os.environ[name], f"${name}") for name in own)]
        except NoPool:
            if must_ask or os.environ.get("KUNTUR_POOL"):
                raise
    from kuntur.settings import load_settings

    settings = load_settings(Home.from_environment(), path)
    for warning in settings.warnings if path else ():
        advise(f"WARNING: {warning}")
    return settings.knobs


def reconfig(argv: list[str]) -> int:
    arguments = RECONFIG.parse(argv)
    named = [*arguments.operands, *arguments.values("name")]
    if named and arguments.has("all", "schedd"):
        raise RECONFIG.error("Name machines, or give -all or -schedd, but not both.")
    workers = arguments.has("startd") or not arguments.has("schedd")
    request = Reconfigure(
        scheduler=arguments.has("schedd") or not (named or arguments.has("startd")),
        machines=None if workers and arguments.has("all") else named,
        local_worker=workers and not named,
    )
    pool = connect(arguments.value("pool"))
    done = pool.connection.call("/v1/reconfigurations", request, Reconfigured)
    write(
        f'Sent "Reconfig" command to {name}\n'
        for name in ["local schedd"] * request.scheduler + done.machines
    )
    for warning in done.warnings:
        advise(f"WARNING: {warning}")
    return 0
