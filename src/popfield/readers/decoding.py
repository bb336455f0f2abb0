"""A text file, plain or gzipped, as pieces of text that each end where a record does."""

import codecs
import gzip
import io
import logging
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO

lazy from bs4 import UnicodeDammit

from popfield.base.errors import DataError
from popfield.base.limits import check_size, check_unpacked
from popfield.readers import sources

PIECE = 1 << 21
_ENDS_WORD = re.compile(rb"[\w)\]%]")
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # What it would log becomes a DataError.


def _opened(path: Path) -> IO[bytes]:
    size = path.stat().st_size
    check_size(size, "bytes", "The file")
    if path.suffix.lower() != ".gz":
        return path.open("rb")
    unpacked = io.BytesIO()
    with gzip.open(path) as file:
        while chunk := file.read(1 << 24):
            check_unpacked(unpacked.tell() + len(chunk), size)
            unpacked.write(chunk)
    unpacked.seek(0)
    return unpacked


def _whole_records(file: IO[bytes]) -> Iterator[bytes]:
    """The bytes, cut only at line ends that are certain to end a record.

    A line end may be inside a cell, unless the last quote ends a word and so opens none.
    Among zero bytes it may be half of a wide character.
    """
    held: list[bytes] = []
    size, quoted, wide = PIECE, False, False
    while block := file.read(size):
        held += [block, file.readline()]
        size = max(size, min(1000 * len(held[-1]), 100 * PIECE))  # Long lines need long pieces.
        for part in held[-2:]:
            wide |= b"\0" in part
            if (quote := part.rfind(b'"')) >= 0:
                quoted = not _ENDS_WORD.match(part[quote - 1 : quote])
        if not quoted and not wide:
            yield b"".join(held)
            held = []
    if held:
        yield b"".join(held)


def pieces(path: Path, encoding: str | None) -> Generator[str]:
    """The text, with every line ending in a newline alone."""
    try:
        encodings = [codecs.lookup(name).name for name in (encoding, "utf-8", "cp1252") if name]
    except LookupError:
        raise DataError(
            f"There is no `encoding` called {encoding!r}. Use a name such as shift_jis."
        ) from None
    with sources.opening("text"), _opened(path) as file:
        for number, raw in enumerate(_whole_records(file)):
            decoded = UnicodeDammit(raw, user_encodings=encodings)
            if not (text := decoded.unicode_markup or ""):  # A byte-order mark alone.
                continue
            start = "" if number else text[:2000]
            controls = len(re.findall(r"[\x00-\x08\x0e-\x1a]", start))
            # Where no encoding fits, the library guesses one or replaces characters.
            fits = decoded.original_encoding in (*encodings, decoded.detector.sniffed_encoding)
            if not fits or decoded.contains_replacement_characters or 50 * controls > len(start):
                raise DataError(
                    f"It is not text, nor named as another known format ({sources.suffixes()}). "
                    "If it is text, give its `encoding`. If it is part of a WFDB record, name the .hea file."
                )
            if "\0" in text:  # Fixed-width exports pad with these.
                text = text.replace("\0", "")
            if "\r" in text:
                text = io.IncrementalNewlineDecoder(None, True).decode(text.replace("\r\r\n", "\n"), True)
            yield text
