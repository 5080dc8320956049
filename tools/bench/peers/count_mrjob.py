"""`count_job.py`, for mrjob."""

from collections.abc import Iterator

from mrjob.job import MRJob


class DistinctItems(MRJob):  # type: ignore[misc]
    def mapper(self, _: None, line: str) -> Iterator[tuple[str, str]]:
        user, item, _event, _time = line.split(",")
        if user != "user_id":
            yield user, item

    def reducer(self, user: str, items: Iterator[str]) -> Iterator[tuple[str, int]]:
        yield user, len(set(items))


if __name__ == "__main__":
    DistinctItems.run()
