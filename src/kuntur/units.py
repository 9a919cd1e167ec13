"""Internal: sizes and lengths of time as people read them."""


def size(count: float) -> str:
    """Bytes, in the binary units that submit files mean by KB, MB, GB and TB."""
    units = ["B", "KB", "MB", "GB", "TB"]
    while count >= 1024 and len(units) > 1:
        count /= 1024
        del units[0]
    number = f"{count:.1f}".removesuffix(".0") if count < 100 else f"{count:,.0f}"
    return f"{number} {units[0]}"


def period(seconds: float) -> str:
    """Roughly, as in `4 minutes`."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
