"""A part file's checksum, by which `resume` knows that a kept one is intact."""

from isal.isal_zlib import crc32

from mapfold.formats.paths import is_url


def checksum_of(path: str) -> int:
    """0 for a URL: object stores and HDFS check their own data."""
    if is_url(path):
        return 0
    checksum, buffer = 0, memoryview(bytearray(1 << 18))
    with open(path, "rb", buffering=0) as file:
        while length := file.readinto(buffer):
            checksum = crc32(buffer[:length], checksum)
    return checksum
