"""Events by country: users joined to their events, in any of three ways.

nightkv build examples/join_users.py data/countries users=users.csv events=logs/ --param join=hash

merge sorts both sides, and takes any size. hash holds one partition of users at a time.
broadcast sends all users to every task, so that the events are never shuffled.
"""

import polars as pl

from nightkv.builder import Job


class EventsByCountry(Job):
    join = "merge"

    def run(self, flow):
        joined = flow.read("events").join(flow.read("users"), on="user_id", strategy=self.join)
        ones = joined.map(lambda rows: rows.select(key="country", value=pl.lit(1, pl.Int64)))
        return ones.reduce("key", total, combine=total)


def total(rows):
    return rows.group_by("key", maintain_order=True).sum()
