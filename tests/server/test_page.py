"""The status page, in a real browser."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from nightkv.builder import BuildOptions, Recommend, build
from nightkv.store.releases.commands import rollback
from support import program, put, wait_for
from support.logs import shop_events, write_csv
from support.serving import serving

MARKUP = "<img src=x onerror='document.title=1'>"
QUIET = (
    "headless disable-gpu disable-quic no-first-run "
    "disable-background-networking disable-component-update disable-sync"
)


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in QUIET.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


def test_the_page_shows_the_nights_and_keeps_data_as_text(tmp_path, root, store, browser):
    def texts(selector):
        return [element.text for element in browser.find_elements(By.CSS_SELECTOR, selector)]

    def look_up(name, key):
        browser.find_element(By.CSS_SELECTOR, f"#store-{name} [name=key]").send_keys(f"{key}\n")
        return wait_for(
            lambda: f"store={name}" in browser.current_url and texts(f"#store-{name} .found")
        )

    events = [
        (user, MARKUP if item == "i0" else item, *rest) for user, item, *rest in shop_events()
    ]
    for night in (1, 2, 3):
        log = write_csv(tmp_path / "log.csv", events[: 1_200 + 300 * night])
        build(Recommend(tune=False, exclude="none"), store, log, BuildOptions(f"night-{night}"))
    rollback(store, reason=MARKUP)
    put(root / "notes", {MARKUP: MARKUP}, "v1")
    with serving(root, token="secret") as server:
        browser.get(server.url.replace("//", "//anyone:secret@"))
        assert texts(".live-version") == ["v1", "night-2"]
        assert texts("#store-shop .timeline b") == ["rollback", "publish", "publish", "publish"]
        assert texts("#store-shop .reason") == [MARKUP]
        assert texts(".rollback code") == [f"nightkv rollback {store.location}"]
        assert len(texts("#store-shop rect")) == 6
        live, earlier = look_up("shop", "u0")
        assert live.startswith("night-2") and earlier.startswith("night-1") and MARKUP in live
        assert MARKUP in look_up("notes", MARKUP)[0]
        assert (browser.title, texts("img")) == ("nightkv", [])
        assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
        assert (
            "Not a published version" in server.ask("/?store=shop&key=u0&a=night-3").body.decode()
        )
