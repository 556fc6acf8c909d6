"""Shows pages in headless Chromium, in frames of given widths, and returns what a script measures of them."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
_HOST = """<!doctype html><meta charset="utf-8">{frames}<pre></pre><script>
{script}
onload = () => {{
  const facts = [...document.querySelectorAll("iframe")].map(frame => measure(frame.contentDocument));
  document.body.innerHTML = "<pre></pre>";
  document.querySelector("pre").textContent = JSON.stringify(facts);
}};
</script>"""


def measure(views, script, folder):
    """`views` holds (page, width, "light" or "dark"). `script` defines `measure(document)`."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")
    # A frame's color-scheme is what the page inside it takes for the user's preference.
    frames = "".join(
        f'<iframe style="width: {width}px; height: 900px; color-scheme: {scheme}" srcdoc="{html.escape(page)}">'
        "</iframe>"
        for page, width, scheme in views
    )
    host = folder / "host.html"
    host.write_text(_HOST.format(frames=frames, script=script), encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        chromium,
        *_FLAGS,
        *as_root,
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        host.as_uri(),
    ]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", dumped, re.DOTALL)[1]))
