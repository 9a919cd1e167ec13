"""The flags that `submit_dag` and `dagman` share. As in HTCondor, their case does not matter."""

import re

from kuntur.cli.flags import Arguments, Flag, Syntax
from kuntur.dag.options import BARE_FLAGS, NUMBER_FLAGS, SWITCH_FLAGS, DagOptions
from kuntur.language.dag.words import INTEGER_MAX

FLAGS = [
    Flag(
        "maxi[dle]", "N", "Submit no more nodes while N jobs are idle or held (default 1000; 0 is no limit)"
    ),
    Flag("maxj[obs]", "N", "Have at most N nodes in the queue at once"),
    Flag("maxpr[e]", "N", "Run at most N PRE scripts at once (default 20)"),
    Flag("maxpo[st]", "N", "The same for POST scripts"),
    Flag("maxh[old]", "N", "The same for HOLD scripts"),
    Flag("pri[ority]", "N", "Add N to the priority of every node"),
    Flag("alw[aysrunpost]", "", "Run a node's POST script even if its PRE script fails"),
    Flag("dontal[waysrunpost]", "", "Do not (the default)"),
    Flag("au[torescue]", "0|1", "Whether to go on from the newest rescue file (default 1)"),
    Flag("doresc[uefrom]", "N", "Go on from rescue file N, and set the later ones aside"),
    Flag("res[cuefile]", "FILE", "Go on from this rescue file"),
    Flag("loa[d_save]", "FILE", "Go on from this save point"),
    Flag("con[fig]", "FILE", "Read DAGMAN_ knobs from this file"),
    Flag("used[agdir]", "", "Let each DAG file's paths start at its own directory"),
    Flag("out[file_dir]", "DIR", "Write the .dagman.out file there"),
    Flag("de[bug]", "LEVEL", "Below 2, the .dagman.out file does not tell of every node"),
    Flag("not[ification]", "WHEN", "When the DAG's own job sends mail"),
    Flag("sup[press_notification]", "", "Let no node send mail"),
    Flag("dont_[suppress_notification]", "", "Leave that to the nodes (the default)"),
    Flag("imp[ort_env]", "", "Give the scripts, and getenv in the nodes, your whole environment"),
    Flag("inc[lude_env]", "NAMES", "Give them these variables too"),
    Flag("insert_e[nv]", "NAME=VALUE", "Set these variables for them; separate several with ;"),
    Flag("dagm[an]", "PROGRAM", "Run the DAG with this program, which is to wrap condor_dagman"),
    Flag("allowv[ersionmismatch]", "", "Nothing to do: any version is allowed"),
    Flag("sub[mitmethod]", "N", "Nothing to do: nodes are always submitted directly"),
    Flag("v[erbose]", "", "Nothing to do: messages are always whole"),
]

_FLAG = re.compile(r"--?[A-Za-z_-]+")


def parse(syntax: Syntax, argv: list[str]) -> Arguments:
    return syntax.parse([word.lower() if _FLAG.fullmatch(word) else word for word in argv])


def options_from(arguments: Arguments, files: list[str]) -> DagOptions:
    overrides = {}
    for field, flag in NUMBER_FLAGS.items():
        least, most = -INTEGER_MAX * (field == "priority"), 1 if field == "rescues" else INTEGER_MAX
        if (number := arguments.integer(flag.lower(), least=least, most=most)) is not None:
            overrides[field] = number
    for field, (on, off) in SWITCH_FLAGS.items():
        if last := arguments.last(on.lower(), off.lower()):
            overrides[field] = last == on.lower()
    verbosity = arguments.integer("debug", most=7)
    return DagOptions(
        files,
        overrides,
        config=arguments.value("config") or "",
        rescue_from=arguments.integer("dorescuefrom", most=999) or 0,
        rescue_file=arguments.value("rescuefile") or "",
        save_file=arguments.value("load_save") or "",
        outfile_dir=arguments.value("outfile_dir") or "",
        verbosity=3 if verbosity is None else verbosity,
        notification=arguments.value("notification") or "",
        program=arguments.value("dagman") or "",
        uses_dag_dir=arguments.has(BARE_FLAGS["uses_dag_dir"].lower()),
        is_forced=arguments.has("force"),
        imports_environment=arguments.has("import_env"),
        imported=arguments.values("include_env"),
        inserted=arguments.values("insert_env"),
    )
