"""Fills in the templates. Every value is escaped, and none is trusted."""

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from kuntur.core.wording import of_jobs
from kuntur.protocol.api import JobId
from kuntur.units import period, size
from kuntur.web import charts, graph, text
from kuntur.web.visit import Page, Visit


class Renderer:
    """`edition` changes whenever the static files do."""

    def __init__(self, edition: str) -> None:
        environment = Environment(
            loader=PackageLoader("kuntur.web"),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=text.plain,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        phrases = (text.ago, text.clock, text.count, text.duration, text.lines, text.number, text.remedy)
        environment.filters |= {
            each.__name__: each
            for each in (*phrases, text.cause, text.sentence, text.with_code, period, size)
        }
        environment.filters["mebibytes"] = mebibytes
        environment.globals |= {
            "charts": charts,
            "graph": graph,
            "edition": edition,
            "of_jobs": of_jobs,
            "JobId": JobId,
            "spell_seconds": text.duration,
            "spell_mebibytes": mebibytes,
        }
        self._templates = {
            name.removesuffix(".html"): environment.get_template(name)
            for name in environment.list_templates()
        }

    def render(self, page: Page, visit: Visit | None, status: int = 200) -> web.Response:
        html = self._templates[page.template].render(page.values, visit=visit)
        return web.Response(text=html, status=status, content_type="text/html")


def mebibytes(count: float) -> str:
    return size(count * (1 << 20)) if count else "0"
