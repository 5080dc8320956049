"""An inverted index of documents with an `id` and a `text`, searched with one multi-get.

nightkv build examples/search_index.py data/search documents.jsonl
python examples/search_index.py data/search red kettle
"""

import json
import re
import sys

from nightkv.builder import Job
from nightkv.store import Store


def words(text):
    return set(re.findall(r"\w+", text.casefold()))


class SearchIndex(Job):
    def map(self, record):
        for word in words(record["text"]):
            yield word, record["id"]

    def reduce(self, key, values):
        yield key, list(values)


def search(store, query):
    """The documents that have every word."""
    with Store(store).snapshot() as snapshot:
        postings = [set(json.loads(found or "[]")) for found in snapshot.get_many(words(query))]
    return sorted(set.intersection(*postings)) if postings else []


if __name__ == "__main__":
    print(search(sys.argv[1], " ".join(sys.argv[2:])))
