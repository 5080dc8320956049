"""The Redis protocol, RESP2 and RESP3, over the same queries as HTTP."""
