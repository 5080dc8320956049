"""Which payments the bank's file disagrees with, by reference.

nightkv build examples/reconcile.py data/disputes payments=payments.csv bank=bank.csv
"""

from decimal import Decimal

from nightkv.builder import Job


class Reconcile(Job):
    def run(self, flow):
        ours = flow.records("payments").map(
            lambda row: [(row["reference"], ("ours", row["amount"]))]
        )
        banks = flow.records("bank").map(lambda row: [(row["reference"], ("bank", row["amount"]))])
        return ours.concat(banks).reduce(self.compare)

    def compare(self, reference, entries):
        sums = {"ours": Decimal(0), "bank": Decimal(0)}
        for side, amount in entries:
            sums[side] += Decimal(amount)
        if sums["ours"] == sums["bank"]:
            self.count("agreed")
        else:
            self.count("disputed")
            yield reference, sums
