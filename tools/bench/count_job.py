"""The record-at-a-time job that is timed: how many different items each user has."""

from collections.abc import Iterator
from typing import Any

from nightkv.builder import Job


class DistinctItems(Job):
    def map(self, record: dict[str, Any]) -> Iterator[tuple[str, str]]:
        yield record["user_id"], record["item_id"]

    def reduce(self, key: str, values: Iterator[str]) -> Iterator[tuple[str, int]]:
        yield key, len(set(values))
