"""Reads a Hadoop Streaming command line, and cuts commands and path lists as Hadoop does."""

import re
from collections import defaultdict

from msgspec import Struct

from mapfold.errors import UsageError

_SWITCHES = {"lazyOutput", "verbose", "debug", "background", "info", "help"}
_SEVERAL_VALUES = {"input", "file", "cacheFile", "cacheArchive"}
_ONE_VALUE = {
    *("D", "jobconf", "conf", "additionalconfspec", "files", "archives", "libjars", "fs", "dfs", "jt"),
    *("output", "mapper", "combiner", "reducer", "numReduceTasks", "cmdenv", "partitioner", "io"),
    *("inputformat", "outputformat", "inputreader", "mapdebug", "reducedebug", "tokenCacheFile"),
}
_OPTIONS = _SWITCHES | _SEVERAL_VALUES | _ONE_VALUE
_MOST_PATHS = 10_000


class Arguments(Struct, frozen=True):
    values: dict[str, list[str]]  # of each option that was given, by its name with no dash
    others: list[str]  # the words that are not Hadoop's

    def first(self, name: str) -> str | None:
        return self.all(name)[0] if self.all(name) else None

    def all(self, *names: str) -> list[str]:
        return [value for name in names for value in self.values.get(name, ())]


def _option(word: str) -> str | None:
    name = word.removeprefix("-").removeprefix("-")
    return name if name != word and name in _OPTIONS else None


def parse(words: list[str]) -> Arguments:
    values: defaultdict[str, list[str]] = defaultdict(list)
    others: list[str] = []
    left = words[::-1]
    while left:
        word = left.pop()
        if "\0" in word or (left and "\0" in left[-1]):
            raise UsageError("an argument cannot hold a NUL character")
        if (name := _option(word)) in _SWITCHES:
            values[name].append("")
        elif name:
            if not left or _option(left[-1]):
                raise UsageError(f"{word} needs a value")
            values[name].append(_unquoted(left.pop()))
            while name in _SEVERAL_VALUES and left and not left[-1].startswith("-"):
                values[name].append(_unquoted(left.pop()))
        elif word.startswith("-D"):
            values["D"].append(word[2:])
        elif re.fullmatch("-[A-Za-z]{2,}", word):
            from difflib import get_close_matches

            hint = "".join(f": did you mean -{close}?" for close in get_close_matches(word[1:], _OPTIONS, 1))
            raise UsageError(f"Hadoop Streaming has no option {word}{hint}")
        else:
            others.append(word)
    return Arguments(dict(values), others)


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch('"[^"]*"', value) else value


def command_words(command: str) -> list[str]:
    """No shell reads a command: spaces part words, and a quote both groups and ends one."""
    found = re.findall(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""", command)
    return [word for word in map("".join, found) if word]


def _cut_at_commas(text: str) -> list[str]:
    """At those outside braces."""
    parts, depth = [""], 0
    for character in text:
        depth = max(depth + (character == "{") - (character == "}"), 0)
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def input_patterns(value: str) -> list[list[str]]:
    """For each path of a comma list, the plain globs that it stands for."""
    return [_without_braces(path.replace("[^", "[!")) for path in _cut_at_commas(value) if path]


def _without_braces(pattern: str) -> list[str]:
    done: dict[str, None] = {}
    waiting = [pattern]
    for _ in range(_MOST_PATHS):
        if not waiting:
            return list(done)
        path = waiting.pop()
        if group := re.search(r"\{([^{}]*)\}", path):
            waiting += (
                path[: group.start()] + word + path[group.end() :] for word in group[1].split(",")[::-1]
            )
        else:
            done[path] = None
    raise UsageError(
        f"the input {pattern:.200} stands for too many paths: the limit is about {_MOST_PATHS // 2:,}"
    )
