"""Feeds an input to the readers of tables, models, manifests and release records.

Checksums would stop nearly every mutation at the door, so each input is also tried sealed anew.
Only nightkv's own errors may come out.
"""

import struct
from contextlib import suppress
from itertools import islice, product

from ....store import Manifest, NightkvError
from ....store.log.record import Release
from ....store.model.model import Model, Wanted
from ....store.model.selection import NOTHING_HIDDEN
from ....store.storage import Folder, Mapped, documents
from ....store.table import layout, lookup
from ....store.table.file import TableFile, verified
from ....store.table.json_values import dump_lines
from ....store.version.contents import Serving
from ....store.version.manifest import TableInfo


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


def opened(data: bytes) -> lookup.Shards:
    return lookup.Shards([_file_of(data)])


def model(serving: Serving, data: bytes) -> None:
    """`data` is the one table of a model, whose users and items have IDs of a letter."""
    with suppress(NightkvError):
        opened = Model([_file_of(_sealed_table(data))], serving)
        plain = Wanted(20, exclude=[b"c"], explain=True)
        narrow = Wanted(2, 1, where=[b"aisle:1"], items=[b"a", b"b"])
        recipes = Model.for_user, Model.similar, Model.together, Model.again, Model.popular
        for recipe, subject, wanted in product(recipes, (b"u", b"v", b"a"), (plain, narrow)):
            with suppress(NightkvError):
                opened.listed(recipe, subject, wanted, NOTHING_HIDDEN)


def _file_of(data: bytes) -> TableFile:
    """On the heap, where AddressSanitizer sees a read past its end."""
    folder = _InMemory("")
    folder.data = data
    return TableFile(folder, _info_of(data))


def _info_of(data: bytes) -> TableInfo:
    return TableInfo("table", len(data), 0, data[-32:-16].hex(), 0)


def _read_table(data: bytes) -> None:
    with suppress(NightkvError):
        list(verified([data], "table", _info_of(data)))
    for start in (b"", b"002", b"key/5", b"\xff"):
        with suppress(NightkvError):
            shards = opened(data)
            shards.get(start or b"absent")
            lookup.members_of(shards, start or b"001")
            shards.get_many([key for key, _ in islice(shards.scan(start=start), 20)])
        with suppress(NightkvError, UnicodeDecodeError):  # a text table vouches for its text
            dump_lines(opened(data).scan(start=start), "text", 2_000)
