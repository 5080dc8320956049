"""A little of each fuzzer, seeded. `make fuzz` runs them for longer, under AddressSanitizer."""

import random
from itertools import chain, islice

from nightkv.tools.bench.fuzzing.loop import mutations, targets


def test_mutated_inputs_are_read_right_or_refused(subtests):
    for name, (check, corpus) in targets().items():
        with subtests.test(name):
            for data in chain(corpus, islice(mutations(corpus, random.Random(1)), 200)):
                check(data)
