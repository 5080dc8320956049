"""What the recommender adds to a build's report, in words."""

from ....store.report import some
from ... import Flow


def say_catalogue(flow: Flow) -> None:
    listed = flow.report["catalogue"]
    such_as = f", such as {', '.join(map(repr, listed['such as']))}" * bool(listed["such as"])
    flow.say(
        "catalogue",
        f"{some(listed['items'], 'item')}, and {some(listed['repeated'], 'repeated row')}; "
        f"it lacks {listed['lacking']:,} of the {listed['logged']:,} logged items{such_as}",
    )


def say_training(flow: Flow, exclude: str) -> None:
    purchases, repeats = (flow.counters.pop(name, 0) for name in ("purchases", "repeat purchases"))
    if purchases:
        is_notable = repeats > purchases / 4 and exclude != "none"
        advice = "; if they should be recommended again, use --exclude none" * is_notable
        share = f"{repeats / purchases:.1%} of {purchases:,}"
        flow.say("repeats", f"{share} purchases were repeats{advice}")
    match flow.report.get("tuning"):
        case {"skipped": reason}:
            flow.say("tuning", f"skipped: {reason}")
        case {"recall": recall, "recall_at": top, "users": users, **others}:
            beside = ", ".join(f"{name} {v:.3f}" for name, v in others.items() if v is not None)
            flow.say("tuning", f"recall@{top} {recall:.3f} on {users:,} held-out users; {beside}")
    settings = (
        f"{name}={round(value / 86_400, 2):g}d" if "half_life" in name else f"{name}={value:g}"
        for name, value in flow.report["model"].items()
        if value is not None
    )
    flow.say("model", ", ".join(settings))
