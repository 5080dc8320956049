"""The status page, in a real browser."""

import json
import re
import subprocess
import time
from urllib.parse import urlencode

import pytest
from selenium.common import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from nightkv.builder import BuildOptions, Recommend, build
from nightkv.store import Store, clock
from nightkv.store.releases.commands import hold, resume, rollback
from support import NIGHTKV, flip, nightkv, put, tables_of, wait_for
from support.browser import browsing
from support.logs import shop_events, write_csv
from support.serving import serving

MARKUP = "<img src=x onerror='document.title=1'>"
LONG_NAME = "scheduled__2027-01-04T03_00_00_00_00_full"
COLOURS = """
const canvas = new OffscreenCanvas(1, 1).getContext("2d");
function rgb(colour) {
  canvas.fillStyle = colour;
  canvas.fillRect(0, 0, 1, 1);
  return [...canvas.getImageData(0, 0, 1, 1).data];
}
const styles = [...document.querySelectorAll(".badge, .verdict")].map(e => getComputedStyle(e));
return styles.map(style => [rgb(style.color), rgb(style.backgroundColor)]);
"""


@pytest.fixture(scope="module")
def browser():
    with browsing() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    events = [
        (user, MARKUP if item == "i0" else item, *rest) for user, item, *rest in shop_events()
    ]
    items = sorted({event[1] for event in events})
    rows = [(item, "19.50", "odd" if n % 2 else "even, or not") for n, item in enumerate(items)]
    catalogue = write_csv(folder / "items.csv", rows, ("item_id", "price", "kind"))
    job = Recommend(tune=False, exclude="none", catalogue_columns=["price"], facets=["kind"])
    for night, name in enumerate(("night-1", LONG_NAME, "night-3"), 1):
        log = write_csv(folder / "log.csv", events[: 1_200 + 300 * night])
        build(job, folder / "data/shop", {"": log, "catalogue": catalogue}, BuildOptions(name))
    rollback(Store(folder / "data/shop"), reason=MARKUP)
    with serving(folder / "data", token="secret") as server:
        yield server


def ask(browser, **fields):
    for name, value in fields.items():
        field = browser.find_element(By.NAME, name)
        if field.tag_name == "select":
            Select(field).select_by_value(value)
        else:
            field.clear()
            field.send_keys(value)
    browser.execute_script("window.isOld = true")
    browser.find_element(By.TAG_NAME, "button").click()
    # While one page replaces another, the driver may fail any call.
    waiting = WebDriverWait(browser, 30, 0.02, [WebDriverException])
    is_new = "return !window.isOld && document.readyState == 'complete'"
    waiting.until(lambda _: browser.execute_script(is_new))
    return wait_for(lambda: browser.texts(".found"))


def column(browser, side, place):
    return browser.texts(f".found:nth-child({side}) td:nth-child({place})")


def test_a_merchandiser_tries_each_list(browser, shop):
    def listed(path):
        return [entry["item"] for entry in shop.ask(f"/v1/shop/{path}").json["items"]]

    browser.get(shop.url.replace("//", "//anyone:secret@"))
    live, other = ask(browser, key=" i1 ")
    assert live.startswith(f"{LONG_NAME} live Similar") and other.startswith("night-3 withdrawn")
    assert column(browser, 1, 3) == listed("similar/i1")
    assert "This user is unknown, so these are the popular" in ask(browser, key="nobody")[0]
    for fields, path in (
        ({"key": "u0", "kind": "again"}, "again/u0"),
        ({"key": "i1", "kind": "together", "clicks": "i2"}, "together?item=i2&item=i1"),
        ({"key": "u0", "kind": "user", "exclude": "i3"}, "recommendations/u0?item=i2&exclude=i3"),
        (
            {"kind": "popular", "where.kind": "odd", "n": "5"},
            "popular?exclude=i3&where=kind:odd&n=5",
        ),
    ):
        ask(browser, **fields)
        assert column(browser, 1, 3) == listed(path)
    assert "No item has kind:Odd" in ask(browser, **{"where.kind": "Odd"})[0]
    ask(browser, kind="", key="popular", **{"where.kind": "even, or not"})
    assert (
        column(browser, 1, 3) == listed("popular?exclude=i3&where=kind:even,%20or%20not&n=5") != []
    )
    assert browser.texts(".found:first-child th") == ["change", "#", "item", "price", "score"]


def test_the_nights_parts_and_who_withdrew_what(browser, shop):
    browser.get(shop.url.replace("//", "//anyone:secret@") + "/?key=u0&n=100")
    assert browser.texts(".timeline li")[0].startswith(
        f"rollback withdrew night-3 back to {LONG_NAME}"
    )
    assert browser.texts(".reason") == [MARKUP] and MARKUP in column(browser, 1, 3)
    assert len(browser.find_elements(By.TAG_NAME, "rect")) == 12
    assert any(re.match(r"user/ [\d,]+ .*\[\]\.price", row) for row in browser.texts(".parts tr"))
    assert (browser.title, browser.texts("img")) == ("nightkv", [])


def test_a_phone_and_a_wrong_password(browser, shop):
    def brightness(colour):
        parts = [v / 3294.6 if v < 11 else ((v + 14.025) / 269.025) ** 2.4 for v in colour[:3]]
        return 0.05 + sum(map(float.__mul__, parts, (0.2126, 0.7152, 0.0722), strict=True))

    browser.resize(360, 700)
    browser.get(shop.url.replace("//", "//anyone:secret@") + "/?key=u0")
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    lines = "r = new Range(); r.selectNodeContents(arguments[0]); return r.getClientRects().length"
    assert browser.execute_script(lines, browser.find_element(By.XPATH, "//td[.='19.50']")) == 1
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        for pair in browser.execute_script(COLOURS):
            assert max(map(brightness, pair)) / min(map(brightness, pair)) > 4.5
    browser.resize(1200, 800)
    refused = shop.ask("/", headers={"Authorization": "Basic YTpi", "Accept": "text/html"})
    assert (
        refused.status == 401 and b"needs a token" in refused.body and b"shop" not in refused.body
    )


def test_changes_are_told_apart_and_follow_a_rollback(browser, root, store):
    def top(*items):
        return json.dumps([{"item": item, "count": 1} for item in items])

    many = [f"i{n}" for n in range(150)]
    for name, items, price in (("v1", many, 1), ("v2", ["i149", "x", "i2", *many[3:149]], 2)):
        pairs = {"top": top(*items), "row": json.dumps({"price": price, "name": "茶" * 5000})}
        put(store, pairs, name, value_type="json")
    with serving(root) as server:
        browser.get(server.url)
        assert browser.texts(".verdict")[1].startswith("All is well")
        ask(browser, key="top", n="3")
        assert column(browser, 1, 1) == ["▲ from 150", "new", ""]
        assert column(browser, 2, 1) == ["dropped", "dropped", ""]
        ask(browser, key="row")
        assert column(browser, 1, 1) == ["changed", ""] and column(browser, 1, 3)[1].endswith("茶…")
        rollback(store)
        wait_for(lambda: browser.texts(".found h4") == ["v1 live", "v2 withdrawn"])  # by itself
        assert browser.texts(".troubles code") == [f"nightkv resume {store.location}"]
        assert ask(browser, key="top")[0].startswith("v1 live")
        assert column(browser, 2, 1) == ["▲ from 150", "new", ""]  # the later is now on the right
    browser.execute_script("refresh()")
    wait_for(lambda: browser.find_element(By.ID, "unreachable").is_displayed())


def test_trouble_is_on_the_first_screen_with_its_command(browser, root, tmp_path):
    def troubles():
        browser.get(server.url)
        return {text.split()[0]: text for text in reversed(browser.texts(".troubles li"))}

    for number in range(40):
        put(root / f"a{number}", {"k": "v"}, newest_event=clock.stamp(time.time() + 8 * 3600))
    for name in ("killed", "failed", "held", "blocked", "damaged"):
        put(root / name, {"k": "1", "l": "1"}, "v1")
    put(root / "old", {"k": "v"}, newest_event=clock.stamp(time.time() - 40 * 86_400))
    nightkv("build", "load", root / "failed", tmp_path / "absent.csv", status=1)
    command = [NIGHTKV, "build", "load", root / "killed", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as killed:
        wait_for(lambda: Store(root / "killed").state().building)
        killed.kill()
    hold(Store(root / "held"))
    put(root / "held", {"k": "2"}, "v2")
    resume(Store(root / "held"))
    put(root / "blocked", {"k": "2"}, "v2", force=False)
    put(root / "damaged", {"k": "2"}, "v2")
    flip(tables_of(Store(root / "damaged"), "v1")[0])
    with serving(root) as server:
        found = wait_for(lambda: len(found := troubles()) == 6 and found)
        assert browser.texts(".verdict")[1].startswith("6 of 46 stores need attention")
        assert browser.find_elements(By.CSS_SELECTOR, ".troubles li")[-1].location["y"] < 800
        assert "was killed" in found["killed"] and "input could not be used" in found["failed"]
        assert "40 days ago" in found["old"] and "can't go to v1" in found["damaged"]
        assert found["held"].endswith(f"Only if it is right: nightkv publish {root}/held v2")
        assert f"nightkv diff {root}/blocked v1 v2" in found["blocked"]
        assert "50% of the live version's" in found["blocked"]
        put(root / "blocked", {"k": "1", "l": "1"}, force=False)
        wait_for(lambda: "blocked" not in troubles())
        pages = [server.ask(f"/?{urlencode({'store': name})}").body for name in ("damaged", "a1")]
        assert b"Back to" not in pages[0] and b"8 hours from now" in pages[1]


def test_damage_says_what_is_served_and_what_to_do(browser, root, store):
    for name in ("v1", "v2"):
        put(store, {"k": name}, name)
    with serving(root) as server:
        flip(tables_of(store, "v2")[0])
        server.wait_until_serving("v1")
        browser.get(f"{server.url}/?key=k&b=v2")
        assert browser.texts(".found h4") == ["v1 served", "v2 damaged"]
        assert browser.texts(".step code") == [f"nightkv rollback {store.location}"]
        rollback(store, hold=False)
        flip(tables_of(store, "v1")[0])
        wait_for(lambda: "no sound version to fall back on" in server.ask("/").body.decode())


def test_the_latest_rollback_gives_the_holds_reason(store):
    for name in ("v1", "v2", "v3"):
        put(store, {"k": name}, name)
    rollback(store, reason="first"), rollback(store, reason="second")
    assert store.state().hold.reason == "second"
