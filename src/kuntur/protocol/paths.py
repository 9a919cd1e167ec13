r"""Windows's paths as ads have them: `C:\a` is `/C:/a`, and `\\host\share` is `/UNC/host/share`."""


def to_posix(path: str) -> str:
    """A relative path stays so."""
    path = path.replace("\\", "/")
    if path.startswith("//?/"):
        return path[3:]
    if path.startswith("//"):
        return f"/UNC{path[1:]}"
    return f"/{path}" if path[1:3] == ":/" else path


def to_windows(path: bytes) -> bytes | None:
    """None unless it names a drive or a share."""
    if path.startswith(b"/UNC/"):
        return b"\\" + path[4:].replace(b"/", b"\\")
    if path[:1] + path[2:4] in (b"/:/", b"/:") and path[1:2].isalpha():
        return path[1:3] + b"\\" + path[4:].replace(b"/", b"\\")
    return None
