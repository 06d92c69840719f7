"""Assembles the web view's single HTML page. A report embeds its data; the live page fetches it."""

import base64
import hashlib
from importlib.resources import files

from sparkish.status.history import AppSnapshot
from sparkish.ui.json_encoding import encode_json
from sparkish.ui.web.diagnostics import collect_findings
from sparkish.ui.web.stage_cache import StageCache
from sparkish.ui.web.summary import build_summary

# In dependency order. They are concatenated into one script, so they share one scope.
_SCRIPT_NAMES = (
    "formatting",
    "dom",
    "app_data",
    "view_state",
    "table",
    "timeline_layout",
    "timeline",
    "timeline_controls",
    "stage_graph",
    "stage_details",
    "tables",
    "running_tasks",
    "resources",
    "queries",
    "header",
    "findings",
    "live",
    "main",
)
_STYLE_NAMES = (
    "style",
    "running_tasks",
    "queries",
    "resources",
)


def encode_page_data(snapshot: AppSnapshot, cache: StageCache | None = None, cursor: str = "") -> bytes:
    """Return the JSON that the page's script renders. The arguments are those of `build_summary`."""
    summary = build_summary(snapshot, cache, cursor)
    summary.findings = collect_findings(snapshot, summary)
    return encode_json(summary)


def render_page(page_data: bytes | None) -> bytes:
    """Return the HTML with `page_data` embedded. With None, the page polls `/run.json` instead."""
    assets = files("sparkish.ui.web") / "assets"
    script = b"\n".join((assets / f"{name}.js").read_bytes() for name in _SCRIPT_NAMES)
    replacements = {
        b"{{style}}": b"\n".join((assets / f"{name}.css").read_bytes() for name in _STYLE_NAMES),
        # The page's Content Security Policy allows only the script with this hash.
        b"{{script-hash}}": base64.b64encode(hashlib.sha256(script).digest()),
        b"{{script}}": script,
        # Last, because user-supplied text may contain a placeholder. Escaping `<` prevents `</script>`.
        b"{{data}}": (page_data or b"null").replace(b"<", rb"\u003c"),
    }
    page = (assets / "page.html").read_bytes()
    for placeholder, content in replacements.items():
        page = page.replace(placeholder, content)
    return page
