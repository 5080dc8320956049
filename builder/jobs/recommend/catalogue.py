"""Which items may be recommended, and how each is written in a list."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...errors import InputError
from ...flow.broadcast import Broadcast
from ...flow.flow import Flow
from ...inputs.columns import Column, with_nested
from ...inputs.values import as_json
from ...options import InputOptions
from ..usual_names import ITEM
from .census import Census

INPUT = "catalogue"


@dataclass(frozen=True)
class Catalogue:
    """For each item by number: `on_sale`, and `entry`, its JSON up to where the score goes."""

    table: Broadcast

    def on_sale(self) -> NDArray[np.bool]:
        return self.table.frame()["on_sale"].to_numpy()

    @classmethod
    def read(
        cls, flow: Flow, census: Census, item: str | None, copied: list[str], header: list[str]
    ) -> "Catalogue":
        items = census.items.frame()
        if INPUT in flow.inputs:
            listed = _listed(flow, item, copied, header).with_columns(on_sale=True)
            items = items.join(listed, "item", how="left", maintain_order="left")
            if len(items) and len(listed) and not items["on_sale"].any():
                raise InputError(
                    f"no item of the logs, such as {items['item'][0]!r}, is in the catalogue: "
                    "name its column with --catalogue-item"
                )
        elif copied or item or header:
            option = "columns" if copied else "item" if item else "header"
            raise InputError(f"--catalogue-{option} needs --catalogue")
        else:
            items = items.with_columns(on_sale=True)
        on_sale = items.drop_in_place("on_sale").fill_null(False)
        entries = as_json(items.to_struct()).str.strip_suffix("}") + ',"score":'
        return cls(flow.broadcast(pl.DataFrame({"on_sale": on_sale, "entry": entries})))


def _listed(flow: Flow, item: str | None, copied: list[str], header: list[str]) -> pl.DataFrame:
    logs = flow.inputs.options
    own = InputOptions(encoding=logs.encoding, max_malformed=logs.max_malformed)
    if header:  # a file without a header is taken to be written like the logs
        own = replace(own, columns=tuple(header), separator=logs.separator)
    flow.inputs.read_with(INPUT, own)
    if taken := {"item", "score", "on_sale"} & set(copied):
        raise InputError(f"a catalogue column can't be copied under the name {min(taken)!r}")

    def chosen(rows: pl.DataFrame) -> pl.DataFrame:
        rest = rows["rest"].struct.unnest() if rows["rest"].dtype == pl.Struct else pl.DataFrame()
        fields = with_nested(rest)
        columns = {"item": rows["catalogue-item"]}
        for name in copied:
            column = Column("catalogue-columns", name=name)
            if (found := column.find(fields)) is None:
                raise column.missing(fields)
            columns[name] = fields[found]
        return pl.DataFrame(columns).drop_nulls("item")

    item_column = Column("catalogue-item", "id", item, (*ITEM, "id"))
    listed = flow.read(INPUT, [item_column], rest=True).map(chosen).keep().collect("the catalogue")
    if not listed.width:
        listed = pl.DataFrame(schema=dict.fromkeys(["item", *copied], pl.String))
    return listed.unique("item", keep="last", maintain_order=True)
