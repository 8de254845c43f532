"""Render a result as one HTML page that needs no other file."""

import json
import math
import re
import shlex
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import jinja2

from flowtrain.compare.analysis.differences import ABSENT, changed_requirements
from flowtrain.compare.analysis.statistics import CONFIDENCE, Interval
from flowtrain.compare.history import FIRST_CONFIDENCE
from flowtrain.compare.reports import charts
from flowtrain.profiling.operators import OUTSIDE
from flowtrain.profiling.phases import spoken
from flowtrain.profiling.records import HELD_OUT
from flowtrain.units import duration, size, time_unit

# Control characters could drive a terminal or reorder the text, and XML cannot hold the last two ranges.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe-\uffff]")
_FILTERS: dict[str, Any] = {
    "f": format,  # as in an f-string: {{ fraction|f(".1%") }}
    "change": lambda fraction: f"{fraction:+.1%}",
    "ms": lambda seconds, spec=".2f": format(1000 * seconds, spec),
    "json": lambda value: json.dumps(value, default=str, ensure_ascii=False),
    "shell": lambda words: shlex.join(map(str, words)),
    "duration": duration,
    "median": median,
    "size": size,
    "spoken": spoken,
    "times": Interval.times,
}
_GLOBALS: dict[str, Any] = {
    "ABSENT": ABSENT,
    "CONFIDENCE": CONFIDENCE,
    "FIRST_CONFIDENCE": FIRST_CONFIDENCE,
    "HELD_OUT": HELD_OUT,
    "OUTSIDE": OUTSIDE,
    "changed_requirements": changed_requirements,
    "charts": charts,
    "math": math,
    "time_unit": time_unit,
    "zip": zip,
}


def render(kind: str, result: object) -> str:
    """Fills templates/KIND.html. Jinja escapes every value, so a commit's subject or a path stays text."""
    page = _environment().get_template("page.html").render(kind=kind, result=result)
    return re.sub(r"\n[ \n]+", "\n", page) + "\n"  # without the templates' indentation and blank lines


def is_our_html(content: bytes) -> bool:
    return b"style-src 'unsafe-inline'\">\n<title>flowtrain " in content[:1000]


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spell_out_unprintable,
        extensions=["jinja2.ext.do"],
    )
    environment.filters.update(_FILTERS)
    environment.globals.update(_GLOBALS)
    return environment


def _spell_out_unprintable(value: object) -> object:
    if hasattr(value, "__html__"):  # a macro's output, whose own values have been through here
        return value
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))
