"""Feeds an input to the readers of tables, manifests and release records.

Checksums would stop nearly every mutation at the door, so each input is also tried sealed anew.
Only nightkv's own errors may come out.
"""

import struct
from contextlib import suppress
from itertools import islice

from ...store import Manifest, NightkvError
from ...store.log.record import Release
from ...store.storage import Folder, Mapped, documents
from ...store.table import layout, lookup
from ...store.table.file import TableFile, verified
from ...store.version.manifest import TableInfo


class _InMemory(Folder):
    data = b""

    def map(self, name: str) -> Mapped:
        return Mapped(self.data, len(self.data))


def one_input(data: bytes) -> None:
    if data.startswith(b"{"):
        rest = data.partition(b"\n")[2]
        for document in (data, documents._first_line(rest) + b"\n" + rest):
            with suppress(NightkvError):
                manifest = Manifest.decode(document, "manifest", "text")
                _ = manifest.fingerprint, manifest.keys, manifest.size, manifest.rows_used
            with suppress(NightkvError):
                Release.decode(document, "record", 2).summary()
    else:
        for table in (data, _sealed_table(data)):
            _read_table(table)


def _sealed_table(data: bytes) -> bytes:
    if len(data) < layout.FOOTER_SIZE:
        return data
    footer = layout.Footer(*struct.unpack_from("<6Q16s", data, len(data) - layout.FOOTER_SIZE))
    if footer.checksums_at > 1 << 20:
        return data[: -layout.FOOTER_SIZE] + footer.encode()
    body = data[: footer.checksums_at].ljust(footer.checksums_at, b"\0")
    blocks = (body[at : at + layout.BLOCK_SIZE] for at in range(0, len(body), layout.BLOCK_SIZE))
    checksums = b"".join(layout.block_checksum(block).to_bytes(4, "little") for block in blocks)
    return body + checksums + footer.encode()


def _read_table(data: bytes) -> None:
    folder = _InMemory("")
    folder.data = data
    info = TableInfo("table", len(data), 0, data[-32:-16].hex(), 0)
    with suppress(NightkvError):
        list(verified([data], "table", info))
    for start in (b"", b"key/5", b"\xff"):
        with suppress(NightkvError):
            shards = lookup.Shards([TableFile(folder, info)])
            shards.get(start or b"absent")
            shards.get_many([key for key, _ in islice(shards.scan(start=start), 20)])
