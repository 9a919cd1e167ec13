"""`kuntur submit_dag`, with the command line and the output of `condor_submit_dag`."""

from kuntur.cli import dag_flags
from kuntur.cli.flags import Flag, Syntax
from kuntur.cli.terminal import advise, write
from kuntur.client import submit_report
from kuntur.client.pool import connect
from kuntur.dag import launch
from kuntur.dag.options import DagOptions
from kuntur.language.host import Host
from kuntur.protocol.version import CONDOR_VERSION

SYNTAX = Syntax(
    "submit_dag",
    "FILE...",
    "Checks a DAG and its nodes' submit files, and queues the job that runs it. After a failure, the same\n"
    "command runs only what is left. Several files run as one DAG.",
    flags=[
        Flag("f[orce]", "", "Run the DAG from its beginning, and set its rescue files aside"),
        Flag("no_s[ubmit]", "", "Only check the DAG and write FILE.condor.sub"),
        Flag("up[date_submit] dorecov[ery]", "", "Do not mind the files of an earlier run"),
        Flag("ba[tch-name] batch_name", "NAME", "The name under which `kuntur q` groups the jobs"),
        Flag("a[ppend]", "LINE", "Add LINE to the submit file of the DAG's own job; may be repeated"),
        Flag("insert_s[ub_file] insert", "FILE", "Add this file's lines there"),
        Flag("do_r[ecurse]", "", "Write the sub-DAGs' submit files now"),
        Flag("no_r[ecurse]", "", "Write each when its turn comes (the default)"),
        *dag_flags.FLAGS,
        Flag("r[emote]", "NAME", "Refuse unless the pool's scheduler has this name"),
        Flag("vers[ion]", "", "Print the version"),
    ],
    examples=[
        "kuntur submit_dag flow.dag",
        "kuntur submit_dag -maxjobs 50 flow.dag",
        "kuntur submit_dag -force flow.dag    # again, from the beginning",
    ],
    unsupported="valg[rind] dump[rescue] lock[file] schedd-d[aemon-ad-file] schedd-a[ddress-file]",
)

_RULE = "-" * 71


def main(argv: list[str]) -> int:
    arguments = dag_flags.parse(SYNTAX, argv)
    if arguments.has("version"):
        print(CONDOR_VERSION)
        return 0
    if not arguments.operands:
        raise SYNTAX.error("Give a DAG file.")
    options = dag_flags.options_from(arguments, arguments.operands)._replace(
        batch_name=arguments.value("batch-name") or "",
        appended=arguments.values("append"),
        insert_file=arguments.value("insert_sub_file") or "",
        updates=arguments.has("update_submit"),
        recurses=arguments.last("do_recurse", "no_recurse") == "do_recurse",
    )
    if sum(map(bool, (options.rescue_from, options.rescue_file, options.save_file))) > 1:
        raise SYNTAX.error("Give only one of -dorescuefrom, -rescuefile and -load_save.")
    pool = connect(arguments.value("remote"))
    if arguments.has("no_submit"):
        _announce(launch.prepare(Host(), options, pool, launch.knobs_of(pool), _warn))
        command = f"condor_submit {options.file('condor.sub')}"
        ending = f'-no_submit given, not submitting DAG. You can do this with:\n"{command}"\n'
    else:
        spec = launch.submit_dag(options, pool, _warn, _announce)
        write(["Submitting job(s).\n", *submit_report.summary([spec], "submitted")])
        ending = ""
    write([f"\n{_RULE}\n", *_file_list(options), f"\n{ending}{_RULE}\n"])
    return 0


def _warn(text: str) -> None:
    advise(f"WARNING: {text}")


def _announce(prepared: launch.Prepared) -> None:
    if prepared.resumption:
        write([prepared.resumption, "\n"])


def _file_list(options: DagOptions) -> list[str]:
    files = {
        "File for submitting this DAG to HTCondor": options.file("condor.sub"),
        "Log of DAGMan debugging messages": options.out_file,
        "Log of HTCondor library output": options.file("lib.out"),
        "Log of HTCondor library error messages": options.file("lib.err"),
        "Log of the life of condor_dagman itself": options.file("dagman.log"),
    }
    return [f"{what:50} : {file}\n" for what, file in files.items()]
