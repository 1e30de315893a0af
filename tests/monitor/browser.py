"""Headless Chromium, through ChromeDriver's HTTP protocol on loopback."""

import base64
import contextlib
import os
import re
import shutil
import subprocess
import tempfile

import requests

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    def __init__(self, url, http):
        self._url, self._http = url, http

    def call(self, path, **body):
        reply = self._http.post(self._url + path, json=body, timeout=200)
        assert reply.ok, reply.text
        return reply.json()["value"]

    def open(self, path, width=1280, height=900):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **metrics)
        self.call("/url", url=path.as_uri())

    def devtools(self, command, **parameters):
        return self.call("/goog/cdp/execute", cmd=command, params=parameters)

    def evaluate(self, expression):
        return self.call("/execute/sync", script=f"return {expression}", args=[])

    def click(self, selector):
        self.call(f"{self._element(selector)}/click")

    def type(self, selector, text):
        self.call(f"{self._element(selector)}/value", text=text)

    def complaints(self):
        """Script errors, and whatever the page tried against its own policy."""
        return [entry["message"] for entry in self.call("/se/log", type="browser")]

    def screenshot(self):
        return base64.b64decode(self.devtools("Page.captureScreenshot")["data"])

    def _element(self, selector):
        (reference,) = self.call("/element", using="css selector", value=selector).values()
        return f"/element/{reference}"


@contextlib.contextmanager
def chromium():
    with contextlib.ExitStack() as stack:
        profile = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        argv = ["chromedriver", "--port=0"]
        driver = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
        stack.callback(driver.terminate)
        found = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
        url = f"http://127.0.0.1:{next(filter(None, found))[1]}/session"
        http = stack.enter_context(requests.Session())
        http.trust_env = False
        options = {
            "binary": shutil.which("chromium"),
            "args": [*FLAGS, f"--user-data-dir={profile}"],
        }
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
        url += "/" + Browser(url, http).call("", capabilities={"alwaysMatch": wanted})["sessionId"]
        stack.callback(http.delete, url, timeout=60)
        yield Browser(url, http)
