"""Renders the page as one HTML file, and recognises such a file later."""

import base64
import hashlib
import re
from pathlib import Path

import jinja2

from ..storage.keys import key_of
from . import glossary, layout
from .evaluations import FEWEST_FOR_INTERVAL
from .page import Page
from .scores import MOST_COMPARED
from .words import RAMP

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("map.js", "words.js")
_SEAL = b"\n<!-- capmill report "
_FIRST_RELEASE = re.compile(
    r'<!doctype html>\n<html lang="en">\n<head>\n(?:<meta [^\n]*\n){3}<title>[^<]* · capmill report</title>'.encode()
)


def render(page: Page) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["grouped"] = "{:,}".format
    environment.globals.update(
        glossary=glossary,
        layout=layout,
        ramp=RAMP,
        fewest_for_interval=FEWEST_FOR_INTERVAL,
        most_compared=MOST_COMPARED,
    )
    # The page's policy lets this one script run, and nothing be fetched.
    script = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    html = environment.get_template("page.html").render(page=page, script=script, script_digest=digest)
    return _sealed(html.encode(errors="replace"))


def is_report(content: bytes) -> bool:
    """Whether capmill wrote these bytes, on any machine. The first release's pages have no seal to check."""
    html, _, _ = content.rpartition(_SEAL)
    return content == _sealed(html) or bool(_FIRST_RELEASE.match(content))


def _sealed(html: bytes) -> bytes:
    """The hash at its end tells a page as it was written from one that somebody has edited."""
    return html + _SEAL + key_of(html).encode() + b" -->\n"
