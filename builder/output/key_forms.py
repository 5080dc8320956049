"""How keys are spelled, so that a gate can tell the same keys in another spelling."""

import polars as pl

from ...store.version.contents import LEADING_ZERO, KeyForm

_MARKS = {
    LEADING_ZERO: r"(?:^|[:/])0[0-9]",
    "digits": "[0-9]",
    "small letters": "[a-z]",
    "capitals": "[A-Z]",
    "a space": r"\s",
    "a quote": "[\"']",
    "a dot": r"\.",
    "a comma": ",",
    "a dash": "-",
    "an underscore": "_",
    "a colon": ":",
}


def form_of(keys: list[bytes]) -> KeyForm:
    texts = pl.Series([key.decode("latin-1") for key in keys])
    counts = {mark: int(texts.str.contains(pattern).sum()) for mark, pattern in _MARKS.items()}
    shares = {mark: round(count / len(keys), 4) for mark, count in counts.items() if count}
    return KeyForm(len(keys), shares, min(map(len, keys)), max(map(len, keys)))
