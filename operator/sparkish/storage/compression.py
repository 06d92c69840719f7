"""Compression codecs. The file extension selects one for reading, and a Hadoop class name for saving."""

import posixpath
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import NamedTuple, Protocol

from sparkish.errors import CorruptFileError, InputFormatError, UnsupportedError

# Small enough that a block's lines are still in the processor's cache when they are used.
READ_SIZE = 128 << 10

_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_UNSUPPORTED_EXTENSIONS = (".snappy", ".lzo", ".zip")


class _Compressor(Protocol):
    def compress(self, data: bytes, /) -> bytes: ...

    def flush(self) -> bytes: ...


def _create_zstd_compressor() -> _Compressor:
    zstd = import_module(_ZSTD_MODULE)
    compressor: _Compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    return compressor


class Codec(NamedTuple):
    """An output codec: the `extension` of its part files, and a factory of streaming compressors."""

    extension: str
    create_compressor: Callable[[], _Compressor]

    def compress(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield `blocks` compressed as one stream."""
        compressor = self.create_compressor()
        yield from map(compressor.compress, blocks)
        yield compressor.flush()


_CODECS = {
    "gzip": Codec(".gz", lambda: zlib.compressobj(wbits=31)),
    "bzip2": Codec(".bz2", lambda: import_module("bz2").BZ2Compressor()),
    "deflate": Codec(".deflate", zlib.compressobj),
    "default": Codec(".deflate", zlib.compressobj),
    "zstandard": Codec(".zst", _create_zstd_compressor),
}


def get_codec(name: str) -> Codec:
    """Return the codec for a `name` like `org.apache.hadoop.io.compress.GzipCodec`, `GzipCodec` or `gzip`."""
    codec = _CODECS.get(name.rpartition(".")[2].lower().removesuffix("codec"))
    if codec is None:
        raise UnsupportedError(
            f"The codec {name} needs Hadoop. Use GzipCodec, BZip2Codec, DeflateCodec or ZStandardCodec."
        )
    return codec


class _Decompressor(Protocol):
    """Decodes one stream, as `bz2.BZ2Decompressor` does."""

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes | None: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class _ZlibDecompressor:
    """Keeps unconsumed input, as the other libraries' decompressors do."""

    def __init__(self, window_bits: int) -> None:
        self._inflater = zlib.decompressobj(window_bits)
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes, max_length: int, /) -> bytes:
        output = self._inflater.decompress(self._inflater.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._inflater.eof, self._inflater.unused_data
        return output


def _create_xz_decompressor() -> _Decompressor:
    import lzma

    return lzma.LZMADecompressor(lzma.FORMAT_XZ)


# The libraries' file readers are not used: they treat a damaged stream header, or an empty file, as the end.
_DECOMPRESSORS: dict[str, Callable[[], _Decompressor]] = {
    ".gz": lambda: _ZlibDecompressor(16 + zlib.MAX_WBITS),
    ".bz2": lambda: import_module("bz2").BZ2Decompressor(),
    ".xz": _create_xz_decompressor,
    ".lz4": lambda: import_module("lz4.frame").LZ4FrameDecompressor(),
    ".zst": lambda: import_module(_ZSTD_MODULE).ZstdDecompressor(),
    ".deflate": lambda: _ZlibDecompressor(zlib.MAX_WBITS),
}
# The formats that may have NUL padding after a stream, and the size of their smallest stream. A longer run of
# NULs could be a zeroed stream, so it is accepted only where it fills the file's last tape block.
_MIN_STREAM_SIZES = {".gz": 20, ".xz": 32, ".bz2": 14}
_TAPE_BLOCK_SIZE = 512
_MAX_TAPE_PADDING = 20 * _TAPE_BLOCK_SIZE
# Each block of a `bgzip` file has this extra field. The last block is empty, as an end marker.
_BGZF_FIELD = b"\x06\0BC\x02\0"
_BGZF_FIELD_OFFSET = 10
# A decompressor copies its unused input at the end of each stream, and some do so in each call.
_INPUT_SIZE = 32 << 10


def _get_extension(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def is_compressed(url: str) -> bool:
    """Return whether the extension of `url` is that of a compression format, even an unsupported one."""
    extension = _get_extension(url)
    return extension in _DECOMPRESSORS or extension in _UNSUPPORTED_EXTENSIONS


def decompress_blocks(blocks: Iterable[bytes], url: str) -> Iterable[bytes]:
    """Return `blocks`, the bytes of a file, decompressed if `url` has a codec's extension."""
    extension = _get_extension(url)
    if extension in _UNSUPPORTED_EXTENSIONS:
        raise InputFormatError(
            f"Cannot read {url}: {extension} is not among {', '.join(_DECOMPRESSORS)}. "
            "Read it with binaryFiles and decompress it in a task."
        )
    return (
        _MultiStreamDecoder(blocks, url, extension).read_streams() if extension in _DECOMPRESSORS else blocks
    )


class _MultiStreamDecoder:
    """Decompresses a file that must consist of one or more complete streams."""

    def __init__(self, blocks: Iterable[bytes], url: str, extension: str) -> None:
        self._inputs = (
            block[start : start + _INPUT_SIZE]
            for block in blocks
            for start in range(0, len(block), _INPUT_SIZE)
        )
        self._url = url
        self._extension = extension
        # The number of compressed bytes that `_read_input` has returned.
        self._input_offset = 0

    def read_streams(self) -> Iterator[bytes]:
        """Yield the decompressed content in blocks. Raise `CorruptFileError` at the first damage."""
        data = self._read_input()
        if not data:
            raise self._build_error(f"it has 0 bytes, which is not a {self._extension} stream")
        is_bgzf = has_output = False
        while data:
            data += self._read_input() if len(data) < _BGZF_FIELD_OFFSET + len(_BGZF_FIELD) else b""
            # A shell or an editor may append a line end. No stream starts with one.
            if data in (b"\n", b"\r\n") and len(data) < self._input_offset:
                break
            is_bgzf = self._extension == ".gz" and data.startswith(_BGZF_FIELD, _BGZF_FIELD_OFFSET)
            decompressor, has_output = _DECOMPRESSORS[self._extension](), False
            offset = self._input_offset - len(data)
            while not decompressor.eof:
                try:
                    output = decompressor.decompress(data, READ_SIZE)
                except MemoryError:
                    raise
                except Exception as error:
                    # Each library has its own errors, and none of them names the file.
                    raise self._build_error(f"the stream at byte {offset:,} is corrupt ({error})") from error
                data = b""
                if output:
                    has_output = True
                    yield output
                elif not decompressor.eof and not (data := self._read_input()):
                    raise self._build_error(f"the stream at byte {offset:,} is truncated")
            data = self._skip_padding(decompressor.unused_data or self._read_input())
        if is_bgzf and has_output:
            raise self._build_error("it is truncated: the BGZF end-of-file block is missing")

    def _read_input(self) -> bytes:
        data = next(self._inputs, b"")
        self._input_offset += len(data)
        return data

    def _skip_padding(self, data: bytes) -> bytes:
        """Skip the NUL padding at the start of `data`. Return the input after it, which is empty at EOF."""
        if self._extension not in _MIN_STREAM_SIZES or not data.startswith(b"\0"):
            return data
        offset = self._input_offset - len(data)
        while data and not (data := data.lstrip(b"\0")):
            data = self._read_input()
        length = self._input_offset - len(data) - offset
        fills_tape_block = (
            not data and length < _MAX_TAPE_PADDING and not self._input_offset % _TAPE_BLOCK_SIZE
        )
        if length >= _MIN_STREAM_SIZES[self._extension] and not fills_tape_block:
            raise self._build_error(f"the {length:,} NUL bytes at byte {offset:,} may be a zeroed stream")
        return data

    def _build_error(self, cause: str) -> CorruptFileError:
        return CorruptFileError(f"Cannot read {self._url}: {cause}.")
