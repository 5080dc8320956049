"""Where things lie in a table file. The writer and the reader both take it from here."""

import struct
from typing import NamedTuple

from mmh3 import mmh3_x64_128_digest
from xxhash import xxh3_64_intdigest

from ..errors import DamagedError
from ..storage.documents import check_format

PLAIN, ZSTD, ROWS = range(3)  # the codecs of values
FORMAT = 3  # of tables. One without rows still says 1, and so keeps its bytes
BLOCK_BITS = 13
BLOCK_SIZE = 1 << BLOCK_BITS

# A key's hash is the first 8 bytes of this digest, little-endian. `lookup.shard_of` takes its top
# 16 bits, the next 16 are the tag, and the low 32 choose the slot.
key_digest = mmh3_x64_128_digest

MAGIC = b"nightkv\n"
_FIELDS = struct.Struct("<6Q16s")
_TAIL = struct.Struct("<II8s")
FOOTER_SIZE = _FIELDS.size + _TAIL.size
_MIN_TAG_BITS = 6
_RECORDS_A_STRIDE = 16


def block_checksum(block: bytes | memoryview) -> int:
    return xxh3_64_intdigest(block) & 0xFFFF_FFFF


def blocks_in(size: int) -> int:
    return -(-size // BLOCK_SIZE)


def slot_shape(records_size: int) -> tuple[int, int, int]:
    """A slot's bytes, and its bits for the offset and the tag: no more than this table needs."""
    offset_bits = records_size.bit_length()
    size = (offset_bits + _MIN_TAG_BITS + 7) // 8
    return size, offset_bits, 8 * size - offset_bits


def stride_size(keys: int, records_size: int) -> int:
    """The bytes of records for each entry of the sparse index: a block, or 16 records if less."""
    return max(1, min(BLOCK_SIZE, _RECORDS_A_STRIDE * records_size // max(1, keys)))


class Footer(NamedTuple):
    keys: int
    records_size: int
    codec: int
    dictionary_size: int
    home_slots: int  # the slots that a key can hash to
    slots: int  # those, and the overflow behind them: probing never wraps around
    checksum: bytes  # of all that precedes the footer

    @property
    def strides(self) -> int:
        return -(-self.records_size // stride_size(self.keys, self.records_size))

    @property
    def sparse_index_at(self) -> int:
        return self.records_size + self.dictionary_size

    @property
    def hash_index_at(self) -> int:
        return self.sparse_index_at + 8 * self.strides

    @property
    def checksums_at(self) -> int:
        return self.hash_index_at + self.slots * slot_shape(self.records_size)[0]

    @property
    def file_size(self) -> int:
        return self.checksums_at + 4 * blocks_in(self.checksums_at) + FOOTER_SIZE

    def encode(self) -> bytes:
        fields = _FIELDS.pack(*self)
        format_number = FORMAT if self.codec == ROWS else 1
        return fields + _TAIL.pack(block_checksum(fields), format_number, MAGIC)

    @classmethod
    def decode(cls, data: bytes, file: str, file_size: int) -> Footer:
        if len(data) != FOOTER_SIZE or not data.endswith(MAGIC):
            raise DamagedError(file, "it does not end as a table does")
        fields = data[: _FIELDS.size]
        checksum, format_number, _ = _TAIL.unpack(data[_FIELDS.size :])
        check_format(format_number, FORMAT, file)
        if checksum != block_checksum(fields):
            raise DamagedError(file, "its footer's checksum does not match")
        footer = cls(*_FIELDS.unpack(fields))
        has_room = footer.keys <= footer.home_slots < footer.slots
        if footer.file_size != file_size or not has_room or footer.codec > ROWS:
            raise DamagedError(file, "its footer does not describe it")
        return footer
