"""What a worker runs for an Executor's task: `python BUNDLE TASK RESULT`.

It travels as source, and cannot count on Kuntur or on a Python newer than 3.6. Both files hold a
pickled header of built-in values and then a cloudpickle, so that the header can always be read.
"""

import os
import pickle
import sys

RETURNED, RAISED, FAILED = "returned", "raised", "failed"


def python_version() -> str:
    return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"


def _traceback() -> str:
    import traceback

    return traceback.format_exc()


def _run(path: str) -> "tuple[str, str, bytes]":
    """The outcome, a traceback or else what completes "The task ...", and the pickled value."""
    python = f"the worker's {sys.executable or 'Python'}"
    with open(path, "rb") as task:
        version, folders = pickle.load(task)
        if version != python_version():
            cause = f"was pickled by {version}, but {python} is {python_version()}"
            return FAILED, f"{cause}. Give Executor(python=...) one of the same version.", b""
        import cloudpickle  # type: ignore[import-untyped]

        sys.path[1:1] = [os.getcwd(), *folders]
        try:
            function, calls, keywords = pickle.load(task)
        except ModuleNotFoundError as error:
            cause = f"needs the module {error.name}, which {python} lacks"
            return FAILED, f"{cause}. Install it there, or list its file in transfer_input_files.", b""
        except Exception:
            return FAILED, f"could not be unpickled on the worker.\n{_traceback()}", b""
    value: object
    try:
        outcome, text, value = RETURNED, "", [function(*arguments, **keywords) for arguments in calls]
    except SystemExit as exit:
        return FAILED, f"called sys.exit({exit.code!r}). Return a value or raise an exception instead.", b""
    except Exception as error:
        outcome, text, value = RAISED, _traceback(), error
    try:
        return outcome, text, cloudpickle.dumps(value)
    except Exception as error:
        return FAILED, f"{outcome} something that cannot be pickled: {error}.\n{text}", b""


def main() -> None:
    task, result = sys.argv[1:]
    # Made first, so that a task that dies is not held for a missing output.
    with open(result, "wb") as file:
        pid = os.getpid()
        outcome, text, value = _run(task)
        if os.getpid() != pid:  # A child that the function forked has returned from it too.
            os._exit(0)
        pickle.dump((outcome, text), file, protocol=4)
        file.write(value)
    sys.exit(0 if outcome == RETURNED else 1)


if __name__ == "__main__":
    main()
