"""Which file names Windows can have, and which of them it takes for the same."""

import re

NAME_UNITS_MAX = 255

_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"\\|?*]')
# These mean a device in any folder, and with any extension.
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[0-9¹²³]) *(?:\..*)?", re.DOTALL)
# A long name gets a second one of this form.
_ALIAS = re.compile(r"([^.]{1,6})~[0-9]{1,6}(?:\.[^.]{1,3})?")


def fault_of(part: bytes) -> str:
    """Why no file or folder can have this name. Empty if one can."""
    try:
        name = part.decode()
    except UnicodeDecodeError:
        return "Windows cannot have a name that is not UTF-8"
    if found := _FORBIDDEN.search(name):
        return f"Windows does not allow {found[0]!r} in a name".replace("\\\\", "\\")
    if not name or name.endswith((".", " ")):
        return "Windows does not allow a name that ends in a dot or a space"
    if device := _DEVICE.fullmatch(folded(name)):
        return f"{device[1]} is a device on Windows"
    if len(name.encode("utf-16-le")) > 2 * NAME_UNITS_MAX:
        return f"Windows allows {NAME_UNITS_MAX} characters in a name"
    return ""


def folded(name: str) -> str:
    """NTFS compares in upper case, letter by letter, so `ß` is not `ss`."""
    if name.isascii():
        return name.upper()
    return "".join(upper if len(upper := letter.upper()) == 1 else letter for letter in name)


class Names:
    """The paths, with slashes, that are being made below one folder."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        self._folders: dict[str, dict[str, str]] = {}

    def admit(self, path: bytes) -> str:
        """Why the path cannot be made beside the earlier ones. Empty if it can."""
        folder = ""
        for part in path.split(b"/"):
            if fault := fault_of(part):
                return fault
            siblings, key = self._folders.setdefault(folder, {}), folded(name := part.decode())
            if long := _long_name(key, siblings):
                return f"Windows may take {name} for the short form of {long}"
            siblings[key] = name
            folder += f"{key}/"
        if (first := self._paths.setdefault(folder, text := path.decode())) != text:
            return f"Windows takes {text[-500:]} and {first[-500:]} for the same name"
        return ""


def _long_name(key: str, siblings: dict[str, str]) -> str | None:
    """An earlier name of which this one may be the short form."""
    if not (alias := _ALIAS.fullmatch(key)):
        return None
    long = (other for other in siblings if not re.fullmatch(r"[^. ]{1,8}(\.[^. ]{1,3})?", other))
    return next((siblings[other] for other in long if re.sub("[. ]", "", other).startswith(alias[1])), None)
