"""The shell that every page shares: one file, no network, and users' text only ever as data."""

import base64
import hashlib
import json
from html import escape
from importlib.resources import files

from mapfold.report.wording import visible


def asset(name: str) -> str:
    """A style sheet or script that is kept beside this module."""
    return (files(__package__) / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def render(title: str, data: object, *, script: str, style: str = "", live: bool = False) -> str:
    """A whole page. `script` runs after page.js, finds `data` as `DATA`, and fills in `<main>`.

    The browser is told to run that script alone, to parse no string as markup, and to fetch
    nothing, except that a `live` page may ask its own server.
    """
    style = asset("page.css") + style
    script = asset("page.js") + script
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    ) + ("; connect-src 'self'" if live else "")
    # Only "<" can end a script element, or open a comment in one.
    embedded = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(visible(title))} · mapfold</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<nav><span class="brand">map<b>fold</b></span><button id="theme" type="button">Light / dark</button></nav>
<main><noscript>This page needs JavaScript.</noscript></main>
<script id="data" type="application/json">{embedded}</script>
<script type="module">{script}</script>
</body>
</html>
"""
