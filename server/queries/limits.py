"""Limits on a request and its reply. `docs/operating.md` lists them."""

URL_BYTES = 20 << 10  # room for the longest key with every byte escaped
HEADER_BYTES = 32 << 10
BODY_BYTES = 1 << 20
BATCH_KEYS = 1_000
BASKET_ITEMS = 100
LIGHT_USERS = 20  # a batch of more waits its turn
LIST_ITEMS = 1_000_000  # the largest n or offset
SCAN_ITEMS = 1_000
BATCH_REPLY_BYTES = 16 << 20  # of values, in a lookup or a scan; a single value may be larger
LIGHT_REPLY_BYTES = 1 << 20  # a larger reply waits its turn, so that small ones need not
