"""Open a local page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

from support.shared import unavailable

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1360,860"
)
_HARNESS = """<script>
const problems = [];
addEventListener("error", (event) => problems.push(event.message));
addEventListener("securitypolicyviolation", (event) => problems.push(event.blockedURI));
addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  let answer;
  try { answer = (() => { SCRIPT })(); } catch (error) { problems.push(String(error)); }
  document.body.replaceChildren(Object.assign(document.createElement("output"), {
    textContent: JSON.stringify({ answer, problems }),
  }));
});
</script>"""


def evaluate(page, script):
    """What `script`, a function's body, returns once the page has loaded without an error.

    It can use `all(selector)`.
    """
    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    probe = page.with_name("probe.html")
    harness = _HARNESS.replace("SCRIPT", script)
    probe.write_text(page.read_text("utf-8").replace("<body>", f"<body>{harness}", 1), "utf-8")
    flags = [*_FLAGS.split(), f"--user-data-dir={page.with_name('profile')}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    done = subprocess.run(
        [chromium, *flags, "--dump-dom", probe.as_uri()], capture_output=True, timeout=120
    )
    found = re.search(r"<output>(.*)</output>", done.stdout.decode(), re.DOTALL)
    assert found, done.stderr.decode()[-2000:]
    result = json.loads(html.unescape(found[1]))
    assert result["problems"] == []
    return result["answer"]
