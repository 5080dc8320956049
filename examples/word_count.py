"""How often each word occurs.

nightkv build examples/word_count.py data/words README.md
"""

from nightkv.builder import Job


class WordCount(Job):
    def map(self, record):
        for word in record["line"].split():
            yield word, 1

    def reduce(self, key, values):
        yield key, sum(values)

    combine = reduce
