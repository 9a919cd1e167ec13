"""Finds the program, and the launcher of the MPI that it was built with.

Under another MPI's launcher each rank would take itself for a world of one, and nothing would complain.
"""

import mmap
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from kuntur.cli.mpi.families import FAMILIES, Family
from kuntur.cli.mpi.messages import Contact
from kuntur.errors import KunturError

ANSWER_SECONDS = 60


class Launcher(NamedTuple):
    path: str
    family: Family
    version: str


def find_program(name: str) -> str:
    if found := shutil.which(name) or shutil.which(os.path.join(".", name)):
        return found
    if os.path.isfile(name):
        raise KunturError(f"{name} is not executable. Run `chmod +x` on it.")
    raise KunturError(
        f"{name} is neither in {os.getcwd()} nor on the PATH. "
        "Add it to transfer_input_files, or mend its name."
    )


def find_launcher(program: str, given: str | None) -> Launcher:
    family, library = _built_with(program)
    if given:
        if not (path := shutil.which(given)):
            raise KunturError(f"-launcher {given} was not found. Give its full path.")
        if not (found := _ask(path)):
            raise KunturError(f"By its --version, {path} is the launcher of neither Open MPI nor MPICH.")
        if family and found.family is not family:
            raise KunturError(
                f"{program} was built with {family.name}, but {given} belongs to {found.family.name}, "
                "and would start copies that know nothing of each other. Leave out -launcher."
            )
        return found
    for path in _candidates(family, library):
        if (found := _ask(path)) and family in (None, found.family):
            return found
    raise KunturError(
        f"There is no mpiexec of {family.name if family else 'Open MPI or MPICH'} on the job's PATH. "
        "Install it on every machine, add its folder to the PATH, or name it with -launcher."
    )


def check_placement(launcher: Launcher, contacts: Sequence[Contact]) -> None:
    """Some versions are known to hang, for some placements of nodes."""
    shares_machines = len({each.host for each in contacts}) < len(contacts)
    if shares_machines and "(Open MPI) 5." in launcher.version:
        raise KunturError(
            "Open MPI 5 hangs when two nodes share a machine, as some of this job's do. "
            "Ask for fewer nodes with more CPUs each, or use Open MPI 4 or MPICH."
        )
    needs_tcp = len({(each.kernel, each.compartment) for each in contacts}) > 1
    if needs_tcp and re.search(r"(?s)HYDRA.*?Version: +4\.0\b.*ch4:ucx", launcher.version):
        print(
            "WARNING: MPICH 4.0 with UCX often hangs in MPI_Finalize over TCP. "
            "If this job does not end, use Open MPI or a later MPICH.",
            file=sys.stderr,
        )


def _candidates(family: Family | None, library: str) -> Iterator[str]:
    # An installation's own launcher comes first: PREFIX/bin beside PREFIX/lib.
    beside = [os.path.join(os.path.dirname(os.path.dirname(library)), "bin")] if library else []
    suffixes = [each.suffix for each in FAMILIES if family in (None, each)]
    for folder in (*beside, *os.get_exec_path()):
        for name in ("mpiexec", "mpirun", *(f"mpiexec.{suffix}" for suffix in suffixes)):
            if path := shutil.which(os.path.join(folder or ".", name)):
                yield path


def _ask(path: str) -> Launcher | None:
    version = _output(path, "--version")
    family = next((each for each in FAMILIES if re.search(each.version, version)), None)
    return Launcher(os.path.abspath(path), family, version) if family else None


def _built_with(program: str) -> tuple[Family | None, str]:
    """With the path of the library. A script or an interpreter does not tell."""
    listing = _output("ldd", program)
    libraries = re.findall(r"(?m)^\s*(\S+) => (?:(/.*) \(0x|not found)", listing)
    for family in FAMILIES:
        for name, path in libraries:
            if re.match(family.library, name):
                if not path:
                    raise KunturError(
                        f"{program} needs {name}, which this machine lacks. "
                        f"Install {family.name}, or add its libraries to LD_LIBRARY_PATH."
                    )
                return family, path
    with (
        suppress(OSError, ValueError),
        open(program, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        marked = [each for each in FAMILIES if content[:4] == b"\x7fELF" and content.find(each.mark) >= 0]
        if len(marked) == 1:
            return marked[0], ""
    return None, ""


def _output(*argv: str) -> str:
    try:
        result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(result.stdout + result.stderr)
