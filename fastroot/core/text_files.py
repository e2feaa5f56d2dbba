"""Opening of text input, which may be compressed."""

import re
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import contextmanager
from io import TextIOWrapper
from typing import Any, BinaryIO, TextIO

# Each key is a regular expression for the file signature.
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,  # a data frame or a skippable frame
}


@contextmanager
def open_text(file: BinaryIO, encoding: str) -> Iterator[TextIO]:
    """Decompress and decode the seekable `file`.

    Raises:
        ValueError: Reading failed because of the contents or the `encoding`. The caller adds the
            file's name to the message.
    """
    decompress = find_by_signature(_DECOMPRESSORS, file.read(8))
    file.seek(0)
    try:
        with TextIOWrapper(decompress(file) if decompress else file, encoding) as stream:
            yield stream
    except UnicodeError:
        raise ValueError(
            f"the file is not {encoding.removesuffix('-sig').upper()} text. "
            'Pass its encoding, as in encoding="cp1252" or encoding="utf-16".'
        ) from None
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        if getattr(error, "errno", None):  # from the operating system, not the decompressor
            raise
        raise ValueError(f"the compressed data is damaged or truncated: {error}") from None


def find_by_signature[T](values: dict[bytes, T], signature: bytes) -> T | None:
    """Return the first of `values` whose key, a regular expression, matches `signature`."""
    return next((values[pattern] for pattern in values if re.match(pattern, signature)), None)
