"""PageRank in supersteps, from links with a `source` and a `target`.

nightkv build examples/pagerank.py data/ranks links.csv
"""

import polars as pl

from nightkv.builder import Job


class PageRank(Job):
    damping = 0.85
    tolerance = 1e-6

    def run(self, flow):
        # Partitioned once, the links stay where they are through every round.
        links = flow.read().map(as_links).reduce("page", with_shares).partition("page")
        pages = links.map(both_ends).reduce("page", summed).partition("page")
        count = pages.rows

        def superstep(ranks):
            sent = ranks.join(links, on="page", strategy="hash").map(
                lambda rows: rows.select(page="target", rank=pl.col("rank") * pl.col("share"))
            )
            received = sent.concat(pages).reduce("page", summed, combine=summed).keep()
            # What is not passed along a link, from dead ends too, is spread over all pages.
            spread = (1 - self.damping * total(received, pl.col("rank"))) / count
            rank = self.damping * pl.col("rank") + spread
            return received.map(lambda rows: rows.with_columns(rank=rank)).partition("page")

        def settled(before, after):
            both = before.join(after, on="page", strategy="hash")
            return total(both, (pl.col("rank") - pl.col("rank_right")).abs()) < self.tolerance

        even = pages.map(lambda rows: rows.with_columns(rank=1 / count)).partition("page")
        ranks = flow.repeat(superstep, even, until=settled)
        return ranks.map(lambda rows: rows.select(key="page", value="rank"))


def as_links(rows):
    return rows.select(page="source", target="target")


def with_shares(links):
    return links.unique(maintain_order=True).with_columns(share=1 / pl.len().over("page"))


def both_ends(links):
    return pl.concat([links["page"], links["target"]]).to_frame("page").with_columns(rank=0.0)


def summed(ranks):
    return ranks.group_by("page", maintain_order=True).sum()


def total(dataset, expression):
    return dataset.map(lambda rows: rows.select(expression.sum())).collect().sum().item()
