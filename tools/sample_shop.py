"""A made-up shop's logs and catalogue, for the demo."""

import csv
import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

_AISLES = {
    "tea": "Assam, Sencha, Oolong, Rooibos, Teapot, Strainer, Tea tin, Kettle, Chai, Darjeeling",
    "bike": "Bell, Pump, Helmet, Chain oil, Pannier, Lock, Lamp, Saddle, Tyre, Mudguard",
    "garden": "Trowel, Hose, Seeds, Gloves, Shears, Compost, Rake, Planter, Twine, Bulbs",
    "baking": "Whisk, Flour, Loaf tin, Yeast, Sieve, Scales, Spatula, Rolling pin, Vanilla, Apron",
    "camping": "Tent, Stove, Lantern, Mat, Compass, Flask, Tarp, Rucksack, Hammock, Mug",
    "drawing": "Pencils, Sketchbook, Ink, Eraser, Charcoal, Brush, Easel, Pastels, Nib, Ruler",
}
_GRADES = ("basic", "classic", "deluxe")
_DAYS, _USERS, _VISITS_A_DAY = 14, 2_000, 400


def write_shop(folder: Path) -> tuple[list[Path], Path]:
    """Write a log for each of the last days, and the catalogue. Return their paths."""
    (folder / "logs").mkdir(parents=True)
    chance = random.Random(1)
    titles = {
        aisle: [f"{name}, {grade}" for grade in _GRADES for name in names.split(", ")]
        for aisle, names in _AISLES.items()
    }
    items = [
        (f"{aisle}-{n}", title, aisle, title.partition(", ")[2])
        for aisle in titles
        for n, title in enumerate(titles[aisle], 1)
    ]
    catalogue = _write(folder / "catalogue.csv", [("item_id", "title", "aisle", "grade"), *items])
    interests = [chance.sample(list(titles), 2) for _ in range(_USERS)]
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    days = []
    for day in (today - timedelta(days=back) for back in range(_DAYS, 0, -1)):
        rows = [("user_id", "item_id", "event", "timestamp", "order_id")]
        for user in (42, *chance.choices(range(_USERS), k=_VISITS_A_DAY)):
            (aisle,) = chance.choices(interests[user], (3, 1))
            moment = day + timedelta(seconds=chance.randrange(86_400))
            order = f"{user}-{moment:%j%H%M}"
            for _ in range(1 if user == 42 else chance.randint(1, 5)):
                item = f"{aisle}-{1 + int(len(titles[aisle]) * chance.random() ** 2)}"
                (event,) = chance.choices(("view", "add_to_cart", "purchase"), (6, 2, 3))
                rows.append(
                    (str(user), item, event, moment.isoformat(), order * (event == "purchase"))
                )
        days.append(_write(folder / "logs" / f"{day.date()}.csv", rows))
    return days, catalogue


def _write(path: Path, rows: Sequence[Sequence[str]]) -> Path:
    with path.open("x", newline="") as file:
        csv.writer(file).writerows(rows)
    return path
