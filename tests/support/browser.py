"""Chromium, kept to loopback."""

import os
from contextlib import contextmanager

from selenium import webdriver

from . import program

_QUIET = (
    "headless disable-gpu disable-quic no-first-run "
    "disable-background-networking disable-component-update disable-sync"
)


class Browser(webdriver.Chrome):
    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText.trim())"
        return [" ".join(text.split()) for text in self.execute_script(script, selector)]

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


@contextmanager
def browsing():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in _QUIET.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with Browser(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser
