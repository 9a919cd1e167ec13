"""Applies the rules in order, from the defaults that every job has to the user's own `+Attribute` lines."""

from kuntur.classad import engine
from kuntur.language import values
from kuntur.language.arguments import FENCE
from kuntur.language.mistakes import BadValue
from kuntur.language.submit import files, futility, policy, program, resources, series
from kuntur.language.submit.commands import COMMANDS
from kuntur.language.submit.draft import Draft
from kuntur.language.submit.requirements import Platform, set_requirements
from kuntur.protocol.version import CONDOR_VERSION

_CUSTOM_PREFIX = "my."

DEFAULTS = {
    "MyType": '"Job"',
    "TargetType": '"Machine"',
    "JobStatus": "1",
    "JobPrio": "0",
    "JobNotification": "0",
    "Rank": "0.0",
    "MinHosts": "1",
    "MaxHosts": "1",
    "LeaveJobInQueue": "false",
    "CondorVersion": engine.quote(CONDOR_VERSION),
    # Policy expressions written for HTCondor count on these being numbers.
    "NumCkpts": "0",
    "NumRestarts": "0",
    "NumSystemHolds": "0",
    "TotalSuspensions": "0",
    "LastSuspensionTime": "0",
    "CommittedSuspensionTime": "0",
}


def fill_in(draft: Draft, platform: Platform) -> None:
    draft.update([DEFAULTS])
    universe = program.set_universe(draft)
    files.set_directory(draft)
    _set_plain_commands(draft)
    program.set_program(draft)
    program.set_environment(draft)
    program.set_hosts(draft, universe)
    files.set_files(draft, platform.file_system_domain)
    resources.set_resources(draft)
    policy.set_policy(draft, universe)
    _set_custom_attributes(draft)
    resources.set_gpu_constraints(draft)
    set_requirements(draft, universe, platform)
    futility.warn(draft, universe)


def _set_plain_commands(draft: Draft) -> None:
    for name in draft.commands():
        attribute, kind, _ = COMMANDS[name]
        if kind is not None:
            draft.set(attribute, draft.read(name, kind.convert, marks=kind.keeps_marks))
    for service in values.words(draft.text("container_service_names")[0]):
        command = f"{service}_container_port"
        draft.set(f"{service}_ContainerPort", draft.derive(command, _port, draft.text(command)))


def _port(text: str) -> str:
    if not text or not 0 <= (port := values.integer(text)) <= 65535:
        raise BadValue("the service has no valid port", "Give a number up to 65535")
    return str(port)


def _custom_value(text: str) -> str:
    return series.string(text[1:-1]) if text.startswith(FENCE) else series.expression(text)


def _set_custom_attributes(draft: Draft) -> None:
    for name in draft.family(_CUSTOM_PREFIX):
        attribute = name[len(_CUSTOM_PREFIX) :]
        if not engine.is_attribute_name(attribute):
            raise draft.blame(
                name,
                BadValue("an attribute cannot have this name", "Use a letter, then letters, digits and _"),
            )
        # The clauses of Requirements depend on what a request comes to.
        may_keep_marks = not attribute.lower().startswith("request")
        texts = draft.read(name, _custom_value, marks=may_keep_marks)
        draft.set(attribute, texts if all(texts) else [text or "undefined" for text in texts])
