"""Which columns are taken, in the exports of real products and in misleading ones."""

import json

import polars as pl
import pytest

from nightkv.builder import InputError, Recommend, Top
from support.logs import run, write_csv

WHEN = "2026-03-14 12:00:00"
# A row as each product exports it. Capitals stand for the values of the five roles.
EXPORTS = {
    "Shopify": "Name=#1,Email=U,Financial Status=paid,Paid at=T,Created at=T,Lineitem quantity=Q,"
    "Lineitem name=Tea,Lineitem sku=I,Device ID=2",
    "WooCommerce": "order_item_id=1,product_id=I,variation_id=0,customer_id=U,"
    "date_created=T,product_qty=Q",
    "Magento": "order_id=1,customer_id=U,created_at=T,updated_at=T,product_type=simple,"
    "sku=I,qty_ordered=Q",
    "GA4": "event_date=20260314,event_timestamp=T,event_name=E,user_id=,user_pseudo_id=U,"
    "items.item_id=I",
    "Segment": "anonymousId=a,userId=U,type=track,event=E,timestamp=T,receivedAt=T,"
    "properties.product_id=I",
    "Snowplow": "collector_tstamp=T,derived_tstamp=T,event=struct,user_id=,domain_userid=U,"
    "network_userid=n,se_action=E,ti_sku=I",
    "Mixpanel": "event=E,properties.time=T,properties.distinct_id=U,properties.$device_id=d,"
    "properties.sku=I",
    "Amplitude": "user_id=U,device_id=d,session_id=1,event_time=T,client_event_time=T,event_type=E,"
    "event_properties.product_id=I",
    "Personalize": "USER_ID=U,ITEM_ID=I,TIMESTAMP=T,EVENT_TYPE=E,EVENT_VALUE=1",
    "Gorse": "feedback_type=E,user_id=U,item_id=I,time_stamp=T",
    "RecBole": "user_id:token=U,item_id:token=I,timestamp:float=T",
    "Amazon": "reviewerID=U,asin=I,reviewTime=03 14 2026,unixReviewTime=T",
}
VALUES = {"U": "u", "I": "i", "T": WHEN, "E": "Add To Cart", "Q": "1"}
ROLES = {"U": "user", "I": "item", "T": "time", "E": "event", "Q": "weight"}


def report(inputs, options=None, **parameters):
    result = run(Recommend(tune=False, **parameters), inputs, **options or {})
    return result.report | result.flow.report | {"lists": result}


def table(path, **columns):
    return write_csv(path, zip(*columns.values(), strict=True), list(columns))


@pytest.mark.parametrize("product", EXPORTS)
def test_the_usual_names(tmp_path, product):
    cells = dict(cell.split("=") for cell in EXPORTS[product].split(","))
    row = {}
    for name, value in cells.items():
        top, _, inner = name.partition(".")
        (row.setdefault(top, {}) if inner else row)[inner or top] = VALUES.get(value, value)
    (path := tmp_path / "export.jsonl").write_text((json.dumps(row) + "\n") * 3)
    if product == "Shopify":
        with pytest.raises(InputError, match="--user Email"):
            report(path)
    taken = report(path, user="Email" if product == "Shopify" else None)["columns"]
    assert {role: ROLES[cells[name]] for role, (name,) in taken.items() if role != "order"} == {
        ROLES[value]: ROLES[value] for value in cells.values() if value in ROLES
    }


def test_a_name_that_the_content_contradicts_is_not_taken(tmp_path):
    path = table(
        tmp_path / "day=28/a.csv",
        user="ab",
        item="xy",
        type=["simple"] * 2,
        ts="12",
        born=[WHEN] * 2,
        updated=[WHEN] * 2,
    )
    found = report(path)
    assert list(found["columns"]) == ["user", "item"]
    assert "no time column" in found["hints"][0] and "'type' does not fit" in found["hints"][1]


def test_the_choice_holds_in_every_file(tmp_path):
    rows = {"user_id": ["u"] * 12, "item": ["i"] * 12}
    good = table(tmp_path / "1.csv", **rows, ts=[WHEN] * 12, event=["view"] * 12)
    renamed = table(tmp_path / "2.csv", **rows, happened=[WHEN] * 12, kind=["cart"] * 12)
    assert report([good, renamed])["columns"]["event"] == ["event", "kind"]
    for role, bad in [
        ("event", {"ts": [WHEN] * 12}),
        ("time", {"event": ["view"] * 12}),
        ("time", {"event": ["view"] * 12, "ts": [""] * 12}),
    ]:
        with pytest.raises(InputError, match=f"3.csv has no usable {role}.*--{role} none"):
            report([good, table(tmp_path / "3.csv", **rows, **bad)])
        report([good, tmp_path / "3.csv"], **{role: "none"})
    with pytest.raises(
        InputError, match=r"'session_id' for the user, and other files have 'user_id'"
    ):
        report(
            [good, table(tmp_path / "4.csv", session_id="s", item="i", ts=[WHEN], event=["view"])]
        )


def test_customers_who_come_late_in_a_large_file_are_found(tmp_path):
    users = [""] * 20_000 + ["u"] * 30_000
    path = table(tmp_path / "a.csv", user_id=users, session_id=["s"] * 50_000, item=["i"] * 50_000)
    assert report(path)["columns"]["user"] == ["user_id"]


def test_placeholders_and_rounded_ids(tmp_path):
    ids = ["NULL", "null", "\\N", "undefined", "(not set)", "NA", "007", "1e3"]
    path = table(tmp_path / "a.csv", item=ids)
    result = run(Top(), path)
    assert {entry["item"] for entry in result["top"]} == {"NA", "007", "1e3"}
    assert (result.files[0].skipped, [*result.flow.counters.values()]) == ({"no item": 5}, [5])
    assert len(run(Top(), path, placeholders=("NA",))["top"]) == 7
    with pytest.raises(InputError, match=r"'9\.78014E\+12'.*spreadsheet"):
        run(Top(), table(path, item=["1", "9.78014E+12"]))


def test_the_catalogue_is_an_input_of_its_own(tmp_path):
    (log := tmp_path / "log.csv").write_bytes("user;item\nu;thé\nv;thé\nv;gone\n".encode("cp1252"))
    rows = "sku,title,price\nthé,Thé vert,1\nthé,,2\n"
    (catalogue := tmp_path / "catalogue.csv").write_text(rows)
    build = {"inputs": {"": log, "catalogue": catalogue}, "options": {"encoding": "cp1252"}}
    found = report(**build, catalogue_columns=["title", "price"])
    assert found["lists"]["popular"] == [
        {"item": "thé", "title": "Thé vert", "price": "2", "score": 1}
    ]
    assert found["catalogue"] == {
        "items": 1,
        "repeated": 1,
        "logged": 2,
        "lacking": 1,
        "such as": ["gone"],
    }
    catalogue.write_bytes(rows.encode("cp1252"))
    with pytest.raises(InputError, match="--catalogue-encoding"):
        report(**build)
    assert report(**build, catalogue_encoding="cp1252")["lists"]["popular"][0]["item"] == "thé"


LOGS = {
    "nginx": '10.0.0.5 - - [14/Mar/2026:12:00:00 +0000] "GET {} HTTP/1.1" {} 5 "-" "A" '
    '"198.51.100.7, 10.0.0.9"',
    "ALB": "h2 2026-03-14T12:00:00.0001Z app/a/1 198.51.100.7:5 10.0.0.5:80 0.1 0.2 0.0 {1} "
    "{1} 34 366 "
    '"GET https://shop.example:443{0} HTTP/2.0" "A" - - arn:x "Root=1"',
    "CloudFront": "2026-03-14\t12:00:00\tFRA2\t198.51.100.7\t{}\t{}\t-",
}
FIELDS = (
    "#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-uri-stem sc-status cs-uri-query\n"
)


@pytest.mark.parametrize("server", LOGS)
def test_access_logs(tmp_path, server):
    requests = [("/p/caf%C3%A9", 200), ("/p/gone", 404), ("/site.css", 200)]
    lines = "".join(LOGS[server].format(*request) + "\n" for request in requests)
    (path := tmp_path / "log").write_text(
        FIELDS + lines.replace("%", "%25") if server == "CloudFront" else lines
    )
    for pattern, item in (("^/p/(.+)", "café"), (None, "/p/café")):
        result = run(Recommend(tune=False), path, item_pattern=pattern)
        assert set(result) == {"user/198.51.100.7", f"item/{item}", "popular"}
        assert result.flow.newest_event == "2026-03-14T12:00:00Z"


def test_thousands_of_field_names(tmp_path):
    rows = (json.dumps({"item": "i", f"field{n}": n}) for n in range(20_000))
    (path := tmp_path / "a.jsonl").write_text("\n".join(rows))
    assert run(Top(), path) == {"top": [{"item": "i", "count": 20_000}]}
    pl.DataFrame({"item": ["i"]}).write_avro(tmp_path / "a.avro")
    with pytest.raises(InputError, match="an Avro file"):
        run(Top(), tmp_path / "a.avro")
