"""A table file, mapped, and the checks of its footer and of the whole."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from xxhash import xxh3_128

from ..errors import DamagedError
from ..storage import Mapped, Storage
from ..version.manifest import TableInfo
from .layout import FOOTER_SIZE, Footer
lazy from .compression import Decompressor

type Pace = Callable[[Iterable[bytes]], Iterable[bytes]]
_READ_AHEAD = 2 << 20  # the kernel takes no more at once


class TableFile:
    """Opens in constant time: only the footer is read. Threads may share it."""

    def __init__(self, folder: Storage, info: TableInfo) -> None:
        self.name = folder.locate(info.file)
        with _listed(self.name):
            self._mapped = folder.map(info.file)
        self.data = self._mapped.data
        _check_size(self.name, self._mapped.size, info)
        footer_at = max(0, info.size - FOOTER_SIZE)
        self._mapped.need(footer_at, info.size)
        self.footer = _footer(self.name, self.data[footer_at : info.size], info)
        self.is_local = type(self._mapped) is Mapped
        self.need = self._mapped.need

    def whole(self) -> memoryview:
        """All its bytes, unchecked."""
        self._mapped.need(0, self._mapped.size)
        for start in range(0, self._mapped.size, _READ_AHEAD):
            self.expect(start, _READ_AHEAD)
        return memoryview(self.data)[: self._mapped.size]

    def expect(self, start: int, size: int) -> None:
        if start < self._mapped.size:
            self._mapped.expect(start, min(size, self._mapped.size - start))

    def expander(self, dictionary: bytes) -> Callable[[bytes], bytes]:
        try:
            decompressor = Decompressor(dictionary)
        except Exception as error:
            raise self.damaged(f"its dictionary makes no sense ({error})") from error

        def expand(frame: bytes) -> bytes:
            try:
                return decompressor.expand(frame)
            except Exception as error:
                raise self.damaged(f"a value does not decompress ({error})") from error

        return expand

    def damaged(self, fault: str) -> DamagedError:
        return DamagedError(self.name, fault)


def verified[Chunk: (bytes, memoryview)](
    chunks: Iterable[Chunk], name: str, info: TableInfo
) -> Iterator[Chunk]:
    """Pass a table's bytes through, and raise at the end unless all are as the manifest says."""
    checksum, size, tail = xxh3_128(), 0, b""
    with _listed(name):
        for chunk in chunks:
            before_footer = max(0, info.size - FOOTER_SIZE - size)
            checksum.update(memoryview(chunk)[:before_footer])
            tail = (tail + chunk[before_footer:])[-FOOTER_SIZE:]
            size += len(chunk)
            yield chunk
    _check_size(name, size, info)
    if checksum.digest() != _footer(name, tail, info).checksum:
        raise DamagedError(name, "its checksum does not match")


def copy_table(origin: Storage, folder: Storage, table: TableInfo, pace: Pace = iter) -> None:
    with folder.staging() as staged:
        chunks = verified(origin.stream(table.file), origin.locate(table.file), table)
        staged.writelines(pace(chunks))
        folder.keep(staged, table.file)


@contextmanager
def _listed(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DamagedError(name, "the manifest lists it, but it is missing") from None


def _check_size(name: str, size: int, info: TableInfo) -> None:
    if size != info.size:
        raise DamagedError(name, f"it has {size:,} bytes, and the manifest says {info.size}")


def _footer(name: str, data: bytes, info: TableInfo) -> Footer:
    footer = Footer.decode(data, name, info.size)
    if footer.checksum.hex() != info.checksum:
        raise DamagedError(name, "it is not the table that the manifest lists")
    return footer
