"""`kuntur shims`."""

import os
import shlex
from pathlib import Path

from kuntur.cli.commands import COMMANDS
from kuntur.cli.flags import Syntax
from kuntur.cli.terminal import advise
from kuntur.errors import KunturError
from kuntur.system import native
from kuntur.system.shims import is_shim, shim_path, write_shim

SYNTAX = Syntax(
    "shims",
    "FOLDER",
    "Writes condor_submit, condor_q and the rest into FOLDER, for scripts that call them by those names.\n"
    "Run it again after moving or upgrading Kuntur. It replaces only its own files.",
    examples=["kuntur shims ~/.local/bin"],
)


def main(argv: list[str]) -> int:
    operands = SYNTAX.parse(argv).operands
    if len(operands) != 1:
        raise SYNTAX.error("Give one folder.")
    folder = Path(operands[0]).resolve()
    shims = {
        shim_path(folder / f"condor_{name}"): name
        for name, command in COMMANDS.items()
        if command.in_htcondor
    }
    if foreign := [path.name for path in shims if os.path.lexists(path) and not is_shim(path)]:
        raise KunturError(
            f"{folder} already has {', '.join(foreign)}, which Kuntur did not write. Nothing was changed. "
            "Choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path, command in shims.items():
        write_shim(path, command)
    print(f"Wrote {', '.join(path.name for path in shims)} to {folder}.")
    if os.path.realpath(folder) not in map(os.path.realpath, os.get_exec_path()):
        for_shell = f'export PATH={shlex.quote(str(folder))}:"$PATH"'
        for_cmd = f'set "PATH={folder};%PATH%"'
        advise(f"To use them: {for_cmd if native.HAS_WINDOWS_NAMES else for_shell}")
    return 0
