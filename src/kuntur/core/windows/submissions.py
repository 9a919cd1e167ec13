"""Rewrites the paths in a cluster that was submitted on Windows, for a scheduler that knows only slashes."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from kuntur.language.filelists import split_file_list, split_remaps
from kuntur.language.submit.series import string
from kuntur.language.values import string_value
from kuntur.protocol.jobs import Ad, ClusterSpec, JobBlock
from kuntur.protocol.paths import to_posix

_URL = re.compile(r"[A-Za-z][\w+.-]+://")


def _path(text: str) -> str:
    return text if _URL.match(text) else "/dev/null" if text.upper() == "NUL" else to_posix(text)


def _list(text: str) -> str:
    return ",".join(map(_path, split_file_list(text)))


def _remaps(text: str) -> str:
    rules = (
        [re.sub("[;=]", r"\\\g<0>", _path(side)) for side in rule] for rule in split_remaps(text).items()
    )
    return ";".join(map("=".join, rules))


_REWRITERS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("iwd", "cmd", "in", "out", "err", "userlog"), _path),
    **dict.fromkeys(("transferinput", "transferoutput", "transfercheckpoint"), _list),
    "transferoutputremaps": _remaps,
}


def with_posix_paths(cluster: ClusterSpec) -> ClusterSpec:
    return replace(cluster, ad=_ad(cluster.ad), blocks=list(map(_block, cluster.blocks)))


def _block(block: JobBlock) -> JobBlock:
    columns = {
        name: replace(column, values=[_rewritten(name, text) for text in column.values])
        if name.lower() in _REWRITERS
        else column
        for name, column in block.columns.items()
    }
    return replace(block, ad=_ad(block.ad), columns=columns)


def _ad(ad: Ad) -> Ad:
    return {name: _rewritten(name, text) for name, text in ad.items()}


def _rewritten(name: str, text: str) -> str:
    rewrite = _REWRITERS.get(name.lower())
    return string(rewrite(value)) if rewrite and (value := string_value(text)) else text
