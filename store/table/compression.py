"""Values compressed one by one with a shared dictionary, so that a lookup expands only its own."""

import threading

import zstandard

_AS_IT_IS, _FRAME = b"\0", b"\1"  # the first byte of each value in a compressed table
_FRAMES = zstandard.FORMAT_ZSTD1_MAGICLESS
_LEVEL = 3


def train(samples: list[bytes]) -> bytes:
    size = min(64 << 10, sum(map(len, samples)) // 20)
    try:
        # Fixed k and d: a search for the best ones takes many times as long.
        trained = zstandard.train_dictionary(size, [*samples], k=512, d=8, dict_id=1 << 15)
    except zstandard.ZstdError:
        return b""  # too little to learn from
    return trained.as_bytes()


class Compressor:
    def __init__(self, dictionary: bytes) -> None:
        parameters = zstandard.ZstdCompressionParameters.from_level(
            _LEVEL, source_size=16 << 10, format=_FRAMES, write_dict_id=False, window_log=20
        )
        self._compress = zstandard.ZstdCompressor(
            dict_data=zstandard.ZstdCompressionDict(dictionary), compression_params=parameters
        ).compress

    def __call__(self, value: bytes) -> bytes:
        frame = self._compress(value)
        return _FRAME + frame if len(frame) < len(value) else _AS_IT_IS + value


class Decompressor(threading.local):
    """Each thread gets a context of its own, as zstd's can't be shared."""

    def __init__(self, dictionary: bytes) -> None:
        self.expand = zstandard.ZstdDecompressor(
            zstandard.ZstdCompressionDict(dictionary), format=_FRAMES
        ).decompress
