"""The most requested URLs, as `awk '{print $7}' | sort | uniq -c | sort -rn | head` gives them.

nightkv build examples/top_urls.py data/urls access.log --format lines --param top=5
"""

from itertools import islice

from nightkv.builder import Job


class TopUrls(Job):
    top = 10

    def run(self, flow):
        counts = flow.records().map(self.request).reduce(self.total, combine=self.total)
        ranked = counts.map(lambda url, count: [("top", {"url": url, "count": count})])
        return ranked.reduce(self.first, sort_key=lambda entry: (-entry["count"], entry["url"]))

    def request(self, record):
        fields = record["line"].split()
        if len(fields) > 6:
            yield fields[6], 1
        else:
            self.skip("no URL")

    def total(self, url, counts):
        yield url, sum(counts)

    def first(self, key, entries):
        yield key, list(islice(entries, self.top))
