"""The dashboard's URLs, their parameters, and the templates that answer them."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from tinamou.errors import TinamouError
from tinamou_tools.fleet import Fleet, read_fleet
from tinamou_tools.station.dashboard.charts import RATE_STEPS
from tinamou_tools.station.dashboard.conditions import duration_text
from tinamou_tools.station.dashboard.queries import PageQueries, TemplateValues
from tinamou_tools.station.database.connection import Database, DatabaseError

log = logging.getLogger(__name__)

SPANS_DAYS = (7, 30, 90, 365)
_COLLECTOR_SILENT_S = 180
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _time_text(at_s: float, zone: tzinfo = UTC) -> str:
    return f"{(at := datetime.fromtimestamp(at_s, zone)).day} {at:%b %Y, %H:%M}"


def _link(path: str, **parameters: object) -> str:
    """Relative to the first page, so that a proxy can put all of them under a folder."""
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


_templates = Environment(
    loader=PackageLoader("tinamou_tools.station.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "link": _link,
    "timedelta": timedelta,
    "SPANS_DAYS": SPANS_DAYS,
    "RATE_STEPS": RATE_STEPS,
}
_templates.filters |= {
    "duration_text": duration_text,
    "moment": _time_text,
    "day": lambda day: f"{day.day} {day:%b}",
    "count": lambda count: f"{count:,}",
    "hours": lambda length_s: f"{length_s / 3600:,.0f} h" if length_s >= 7200 else f"{length_s / 60:.3g} min",
    "rate": lambda rate: (
        f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}" if rate >= 1 or not rate else f"{rate:.2g}"
    ),
}


@lru_cache(1)
def _cached_fleet(path: Path, _version: object) -> Fleet:
    return read_fleet(path)


def dashboard_app(database: Database, fleet_file: Path | None) -> Starlette:
    """The fleet CSV is read again whenever it changes. Raises if it is bad at the start."""
    style = (files("tinamou_tools.station.dashboard") / "templates/style.css").read_text("utf-8")

    def fleet() -> Fleet | None:
        return _cached_fleet(fleet_file, fleet_file.stat().st_mtime_ns) if fleet_file else None

    def route(
        path: str, template: str, build: Callable[[PageQueries, TemplateValues], TemplateValues | None]
    ) -> Route:
        def respond(request: Request) -> Response:
            asked, now_s, warnings = _parameters(request), time.time(), []
            try:
                table = fleet()
            except (TinamouError, OSError) as fault:
                log.warning("%s", fault)  # it can quote a coordinate, which no page may show
                table = None
                warnings.append("The fleet CSV is not in use. The dashboard's log says what to mend.")
            with database.reading() as db:
                page = build(queries := PageQueries(db, table, now_s), asked)
            if page is None:
                raise HTTPException(404, "The station knows no sensor or class of that name.")
            warnings += queries.damage_warnings()
            if (silent_s := now_s - queries.facts.get("connected_s", now_s)) > _COLLECTOR_SILENT_S:
                warnings.append(
                    f"The collector has been stopped, or away from its broker, for "
                    f"{duration_text(silent_s)}. Sensors that look offline may be well."
                )
            return _render(
                template, 200, **asked, **page, now_s=now_s, common=queries.common_names, warnings=warnings
            )

        return Route(path, respond)

    fleet()
    routes = [
        route("/", "fleet.html", lambda queries, _: queries.fleet()),
        route("/sensor", "sensor.html", lambda queries, asked: queries.sensor(**asked)),
        route("/classes", "classes.html", lambda queries, _: queries.classes(SPANS_DAYS[0])),
        route("/class", "class.html", lambda queries, a: queries.one_class(a["name"], a["days"], a["until"])),
        Route("/style.css", lambda _: Response(style, media_type="text/css")),
    ]
    return Starlette(
        routes=routes, exception_handlers={HTTPException: _error_page, DatabaseError: _error_page}
    )


def _parameters(request: Request) -> TemplateValues:
    asked = request.query_params
    try:
        days = int(asked.get("days", 30))
        until = date.fromisoformat(asked["until"]) if "until" in asked else None
        if not 1 <= days <= SPANS_DAYS[-1] or (until and not 1960 < until.year < 2300):
            raise ValueError
    except ValueError:
        raise HTTPException(400, f"Give days from 1 to {SPANS_DAYS[-1]}, and until as 2027-04-20.") from None
    return {"name": asked.get("name", ""), "label": asked.get("label"), "days": days, "until": until}


def _error_page(_: Request, fault: Exception) -> Response:
    if isinstance(fault, HTTPException):
        return _render("fault.html", fault.status_code, text=fault.detail, warnings=[])
    return _render("fault.html", 503, text=str(fault), warnings=[])


def _render(template: str, status: int, /, **values: object) -> Response:
    return HTMLResponse(_templates.get_template(template).render(values), status, _HEADERS)
