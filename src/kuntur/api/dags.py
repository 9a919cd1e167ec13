"""A caller's options for a DAG."""

from kuntur.dag.options import NUMBER_FLAGS, DagOptions
from kuntur.errors import KunturError
from kuntur.language.dag.words import INTEGER_MAX

# Any other is a limit, which starts at 0.
_RANGES = {
    "priority": (-INTEGER_MAX, INTEGER_MAX),
    "rescues": (0, 1),
    "rescue_from": (0, 999),
    "verbosity": (0, 7),
}


def checked(options: DagOptions) -> DagOptions:
    """The runner would refuse a bad number too, but only once it had been queued."""
    numbers = {**options.overrides, "rescue_from": options.rescue_from, "verbosity": options.verbosity}
    for field, number in numbers.items():
        least, most = _RANGES.get(field, (0, INTEGER_MAX))
        if not isinstance(number, int) or not least <= number <= most:
            name = NUMBER_FLAGS.get(field, field)
            raise KunturError(
                f"The DAG's {name} cannot be {number!r}. Give a whole number from {least} to {most}."
            )
    return options
