"""The `-k` options of KeyFieldBasedPartitioner and KeyFieldBasedComparator."""

import re

from msgspec import Struct, structs

from mapfold.errors import UsageError

_POSITION = r"([0-9]{1,9})(?:\.([0-9]{1,9}))?([nr]*)"
_SPEC = re.compile(rf"{_POSITION}(?:,{_POSITION})?")


class KeySpec(Struct, frozen=True):
    """Fields and bytes count from 1. An end of 0 is the end of the key, or of the field."""

    field: int = 1
    byte: int = 1
    end_field: int = 0
    end_byte: int = 0
    numeric: bool = False
    reverse: bool = False


def parse_key_specs(options: str) -> tuple[KeySpec, ...]:
    """Like Hadoop, it passes over words that it does not know."""
    specs: list[KeySpec] = []
    flags = ""
    words = iter(options.split())
    for word in words:
        if word in ("-n", "-r", "-nr"):
            flags += word
        elif word.startswith("-k") and (text := word[2:] or next(words, "")):
            specs.append(_parse_one(text, options))
    return tuple(
        spec
        if spec.numeric or spec.reverse
        else structs.replace(spec, numeric="n" in flags, reverse="r" in flags)
        for spec in specs or [KeySpec()] * bool(options.split())
    )


def _parse_one(text: str, options: str) -> KeySpec:
    match = _SPEC.fullmatch(text)
    if not match or not int(match[1]) or not int(match[2] or 1):
        raise UsageError(
            f"cannot read the key options {options!r:.200}: "
            "each is -kFIELD[.BYTE][nr][,FIELD[.BYTE][nr]], counting from 1"
        )
    field, byte, flags, end_field, end_byte, end_flags = match.groups("")
    flags += end_flags
    return KeySpec(
        int(field), int(byte or 1), int(end_field or 0), int(end_byte or 0), "n" in flags, "r" in flags
    )
