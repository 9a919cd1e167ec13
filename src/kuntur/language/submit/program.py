"""What a job runs: its universe, executable, arguments, environment and container."""

import re
from collections.abc import Mapping
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import partial

from kuntur.language import arguments as syntax
from kuntur.language import values
from kuntur.language.mistakes import BadValue, closest, excerpt
from kuntur.language.submit.draft import Draft
from kuntur.language.submit.files import absolute
from kuntur.language.submit.series import (
    check_total_length,
    has_marks,
    string,
    strings,
    with_macros_for_marks,
)
from kuntur.protocol.jobs import ABSENT, NODE_MARK, Ad


class Universe(IntEnum):
    VANILLA = 5
    SCHEDULER = 7
    PARALLEL = 11
    LOCAL = 12


_UNIVERSES = {universe.name.lower(): universe for universe in Universe}
_UNIVERSES |= {"docker": Universe.VANILLA, "container": Universe.VANILLA}
_UNIVERSE_NAMES = {str(universe.value): universe.name.lower() for universe in Universe}
_UNIVERSE_NAMES |= {"1": "standard", "8": "mpi", "9": "grid", "10": "java", "13": "vm"}
_UNSUPPORTED_UNIVERSES = {
    "standard": "Use the vanilla universe, with checkpoint_exit_code if the program can save its state",
    "mpi": "Use the parallel universe",
    "grid": "Submit to the other system itself, or join its machines to this pool",
    "java": "Use the vanilla universe, with java as the executable",
    "vm": "Use the vanilla or the container universe",
}
_GROUPED_AS_FOR_A_SHELL = re.compile(r"(?:^|[\s=])'[^']*'(?:\s|$)")
_NEVER_TRANSFERRED_IMAGES = ("docker://", "oras://", "/cvmfs/")


def set_universe(draft: Draft) -> Universe:
    name, *others = draft.read("universe", _universe_name)
    if others:
        raise draft.blame("universe", BadValue("it differs from job to job", "Queue each universe apart"))
    universe = _UNIVERSES[name or "vanilla"]
    draft.sweep.node = NODE_MARK if universe is Universe.PARALLEL else ""
    draft.set("JobUniverse", [str(universe.value)])
    if universe is not Universe.VANILLA:
        draft.set("KillSig", ['"SIGTERM"'])
    if universe is Universe.PARALLEL:
        draft.update([{"WantIOProxy": "true", "JobRequiresSandbox": "true"}])
    if name in ("docker", "container") or draft.has("docker_image", "container_image"):
        images = (draft.read(command, values.unquoted) for command in ("docker_image", "container_image"))
        is_transferred = draft.read("transfer_container", values.boolean)
        draft.update(draft.derive("universe", partial(_container, name), *images, is_transferred))
    return universe


def _universe_name(text: str) -> str:
    name = _UNIVERSE_NAMES.get(text, text.lower())
    if name in _UNSUPPORTED_UNIVERSES:
        raise BadValue(f"Kuntur does not have the {name} universe", _UNSUPPORTED_UNIVERSES[name])
    return values.choice({name: name for name in _UNIVERSES})(name)


def _container(
    universe: str | None, docker: str | None, image: str | None, is_transferred: bool | None
) -> Ad:
    if docker and image:
        raise BadValue("both docker_image and container_image are set", "Keep one of them")
    if universe == "docker":
        if not docker:
            raise BadValue("a docker job needs an image", "Add docker_image = NAME")
        return {"WantDocker": "true", "DockerImage": string(docker)}
    if docker:
        return {"WantContainer": "true", "WantDockerImage": "true", "DockerImage": string(docker)}
    if not image:
        if universe == "container":
            raise BadValue("a container job needs an image", "Add container_image = NAME")
        return {}
    kind = (
        "DockerImage" if image.startswith("docker:") else "SIF" if image.endswith(".sif") else "SandboxImage"
    )
    ad = {"WantContainer": "true", f"Want{kind}": "true", "ContainerImage": string(image)}
    source = "local" if is_transferred is False else image.partition(":")[0] if ":" in image else "cedar"
    if is_transferred is not False and not image.startswith(_NEVER_TRANSFERRED_IMAGES):
        ad["ContainerImage"] = string(image.rstrip("/").rpartition("/")[2])
        ad["ContainerImageFullPath"] = string(image.rstrip("/"))
    return ad | {"ContainerImageSource": string(source)}


def set_hosts(draft: Draft, universe: Universe) -> None:
    if universe is Universe.PARALLEL or "true" in draft.get("WantParallelScheduling"):
        hosts = draft.derive("machine_count", _host_count, draft.text("machine_count"))
        draft.set("MinHosts", hosts)
        draft.set("MaxHosts", hosts)


def _host_count(text: str) -> str:
    if not text or (count := values.integer(text)) < 1:
        raise BadValue("a parallel job needs one machine or more", "Write, say, machine_count = 4")
    return str(count)


def set_program(draft: Draft) -> None:
    if any(scripts := draft.text("shell", marks=True)):
        draft.update([{"Cmd": '"/bin/sh"', "TransferExecutable": "false"}])
        draft.set("Arguments", draft.derive("shell", _shell_arguments, scripts))
        return
    _set_executable(draft)
    _set_arguments(draft)


def _shell_arguments(script: str) -> str:
    return string(syntax.join_new_arguments(["-c", script]))


def _set_executable(draft: Draft) -> None:
    paths = draft.text("executable", marks=True)
    has_image = all(draft.get("WantDocker")) or all(draft.get("WantContainer"))
    if not has_image and not all(paths):
        misspelt = None if draft.has("executable") else closest("executable", draft.sweep.macros.defined)
        remedy = f"Correct {misspelt} to executable" if misspelt else "Add executable = PROGRAM before queue"
        draft.derive("executable", partial(_require_program, remedy), paths)
    stays = draft.derive("executable", _stays, paths, draft.text("transfer_executable"))
    draft.set("TransferExecutable", draft.derive("executable", {True: "false", False: ABSENT}.get, stays))
    draft.set("Cmd", draft.derive("executable", partial(_command, draft.host.cwd), paths, stays))


def _require_program(remedy: str, path: str) -> None:
    if not path:
        raise BadValue("the job has no program to run", remedy)


def _stays(path: str, transfer: str) -> bool:
    """HTCondor looks at the first letter only, so files have all sorts of things after it."""
    return not path or transfer.lower().startswith(("f", "n", "0"))


def _command(cwd: str, path: str, stays: bool) -> str:
    return string(path if stays else absolute(cwd, path))


def _set_arguments(draft: Draft) -> None:
    texts = draft.text("arguments", marks=True)
    if _are_tidy(texts):
        draft.set("Args", strings(texts))
    elif _are_tidy(inner := [text[1:-1] if text[:1] == text[-1:] == '"' else "" for text in texts]):
        draft.set("Arguments", strings(inner))
    else:
        draft.update(draft.derive("arguments", _arguments, texts))
        _warn_of_idle_quotes(draft, texts)


def _are_tidy(texts: list[str]) -> bool:
    """Words with no quotes and one space between them need no splitting and joining, which takes time."""
    together = f" {' '.join(texts)} "
    return not any(untidy in together for untidy in ("  ", '"', "'", "\t", "\r", "\n", syntax.FENCE))


def _arguments(text: str) -> Ad:
    if text.startswith(syntax.FENCE):
        return {"Arguments": string(syntax.join_new_arguments(syntax.split_fenced(text)))}
    if text.startswith('"'):
        words = syntax.split_new_arguments(syntax.unwrap_new_syntax(text))
        return {"Arguments": string(syntax.join_new_arguments(words))}
    words = syntax.split_old_arguments(syntax.unescape_old_syntax(text))
    return {"Args" if words else "Arguments": string(" ".join(words))}


def _warn_of_idle_quotes(draft: Draft, texts: list[str]) -> None:
    old_style = (text for text in texts if not text.startswith(('"', syntax.FENCE)))
    if quoted := next(filter(_GROUPED_AS_FOR_A_SHELL.search, old_style), None):
        shown = with_macros_for_marks(quoted)
        draft.warn(
            "arguments",
            cause=f"single quotes group nothing in {excerpt(shown)}, and the job will get them too",
            remedy=f"To group words, write: arguments = {syntax.in_new_syntax(shown)}",
            topic="quotes",
        )


def set_environment(draft: Draft) -> None:
    command = "env" if draft.has("env") and not draft.has("environment") else "environment"
    given = draft.read(command, _given_variables, marks=True)
    imported = draft.read("getenv", partial(_imported_variables, draft.host.environ))
    size = sum(len(name) + len(value) for name, value in imported[0] or ())
    draft.derive("getenv", check_total_length, [size * len(given)])
    draft.set("Environment", draft.derive(command, _environment, imported, given))


_Variables = tuple[tuple[str, str], ...]


def _given_variables(text: str) -> _Variables:
    if text.startswith(syntax.FENCE):
        variables = syntax.split_fenced_environment(text)
    elif text.startswith('"'):
        variables = syntax.split_environment(syntax.unwrap_new_syntax(text))
    else:
        variables = syntax.split_old_environment(text)
    if any(map(has_marks, variables)):
        raise BadValue(
            "a variable's place in the order depends on the job's number", "Expand it for each job"
        )
    return tuple(variables.items())


def _imported_variables(environ: Mapping[str, str], text: str) -> _Variables:
    """`getenv` is true, false, or a list of patterns in which `!` excludes."""
    everything = {"1": True, "0": False}.get(text, values.truth_word(text))
    if everything is False:
        return ()
    patterns = [] if everything else values.words(text.replace(";", ",").upper())
    excluded = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    included = [pattern for pattern in patterns if not pattern.startswith("!")]

    def is_wanted(name: str) -> bool:
        matches = partial(fnmatchcase, name.upper())
        return (not included or any(map(matches, included))) and not any(map(matches, excluded))

    # What this leaves out are shell functions and prompts.
    return tuple(
        (name, value)
        for name, value in environ.items()
        if name and is_wanted(name) and "\n" not in value and not has_marks(name + value)
    )


def _environment(imported: _Variables | None, given: _Variables | None) -> str:
    return string(syntax.join_environment(dict((imported or ()) + (given or ()))))
