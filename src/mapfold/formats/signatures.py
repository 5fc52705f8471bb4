"""Telling what a file is from its first bytes, whatever its name."""

import re
import zlib

from mapfold.formats.compression import SUFFIXES, suffix_of

HEAD_SIZE = 512

_CODECS = {
    "gzip": rb"\x1f\x8b\x08[\0-\x1f]",
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # the second is a skippable frame, as pzstd writes
    "deflate": rb"x[\x01\x5e\x9c\xda]",
}
_UNREAD_CODECS = {
    "LZ4": rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18",
    "Snappy": rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0",
    "LZO": rb"\x89LZO\0",
    "LZMA": rb"\x5d\0\0.{2}\xff{8}",
    "lzip": rb"LZIP\x01",
    "Unix compress": rb"\x1f\x9d[\x89-\x90]",
}
_ARCHIVES = {
    "zip (or .xlsx)": rb"PK\x03\x04|PK\x05\x06",
    "tar": rb".{257}ustar(?:\0|  \0)",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "RAR": rb"Rar!\x1a\x07",
}
_OTHERS = {
    "Parquet": rb"PAR1\x15",
    "ORC": rb"ORC.{0,8}[\0\x08]",  # not text that starts with "ORCID"
    "Avro": rb"Obj\x01.{0,200}avro\.",
    "Hadoop SequenceFile": rb"SEQ[\x02-\x06]",
    "Arrow (Feather)": rb"ARROW1\0\0|\xff{4}..\0\0\x10\0\0\0",
    "SQLite": rb"SQLite format 3\0",
    "Office (.xls or .doc)": rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "HDF5": rb"\x89HDF\r\n",
    "NumPy": rb"\x93NUMPY",
    "pickle": rb"\x80[\x04\x05]\x95",
    "PDF": rb"%PDF-\d\.\d\s+% ?[\x80-\xff]",
    "PNG": rb"\x89PNG\r\n",
    "JPEG": rb"\xff\xd8\xff",
}
_SIGNATURES = _ARCHIVES | _CODECS | _UNREAD_CODECS | _OTHERS
_ANY_SIGNATURE = b"(?s)" + b"|".join(b"(%s)" % signature for signature in _SIGNATURES.values())
# Brotli has no signature, and nor have the others as Hadoop frames them. Nor has an old tar.
# LZMA that states its size starts as an array of small integers may.
_BY_SUFFIX = {"br": "Brotli", "snappy": "Snappy", "lz4": "LZ4", "lzo_deflate": "LZO"}
_BY_SUFFIX |= {"tar": "tar", "lzma": "LZMA"}
_NOT_TEXT = rb"[\0-\x08\x0e-\x1a]"
_PLAIN_PART = rf"/part-[mr]-\d{{5,}}(?:{'|'.join(map(re.escape, SUFFIXES.values()))})?(?:\?|\Z)"

PARQUET = "Parquet"
COMPRESSED = frozenset({*_CODECS, *_UNREAD_CODECS, "Brotli"})
READ_CODECS = frozenset(_CODECS)


def is_plain_part(path: str) -> bool:
    """Whether a job wrote this as text or binary output. Then its first bytes are a record's, not a mark."""
    return "/part-" in path and re.search(_PLAIN_PART, path) is not None


def format_of(head: bytes, path: str) -> str | None:
    """The compression or binary format of a file that starts with these `HEAD_SIZE` bytes, if it has one."""
    if found := re.match(_ANY_SIGNATURE, head):
        name = list(_SIGNATURES)[found.groups().index(found[0])]
        if name != "deflate" or _inflates(head):
            return name
    name_says = _BY_SUFFIX.get(suffix_of(path))
    return name_says if name_says and re.search(_NOT_TEXT, head) else None  # "example.com.br" is text


def _inflates(head: bytes) -> bool:
    """The signature of deflate is two bytes, with which text may start too."""
    stream = zlib.decompressobj()
    try:
        stream.decompress(head)
    except zlib.error:
        return False
    return stream.eof or (len(head) == HEAD_SIZE and re.search(_NOT_TEXT, head[2:]) is not None)


def how_to_read(name: str) -> str:
    """The end of a sentence that starts with the file's path: what it is, and the remedy."""
    if name in COMPRESSED:
        return f"is compressed with {name}: unpack it, or read it with mf.files and a library for {name}"
    if name in _ARCHIVES:
        return f"is an archive of files, in {name} format: unpack it, or open it from mf.files"
    if name == PARQUET:
        return "is a Parquet file: read it with mf.parquet, or --input-format parquet"
    return f"is in the binary {name} format: read it with mf.files and a library for that format"
