"""A Streaming job's properties: those that are used, those that are refused, and the rest."""

import os
import re

from mapfold.compat.properties import current_name, whole_number
from mapfold.compat.streaming.arguments import Arguments
from mapfold.compat.streaming.keyspec import KeySpec, parse_key_specs
from mapfold.compat.streaming.spec import Cut, Keys
from mapfold.errors import UsageError

_HADOOPS_OWN = ("mapred.", "mapreduce.", "yarn.", "dfs.", "fs.", "io.", "ipc.", "hadoop.", "stream.", "tez.")
_DEEPEST_REFERENCE = 4
_TEXT = "org.apache.hadoop.io.Text"
# Each changes the result unless it has one of these values.
_HARMLESS_VALUES = {
    "textinputformat.record.delimiter": (),
    "mapreduce.input.linerecordreader.line.maxlength": (),
    "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs": ("false",),
    "mapreduce.output.basename": ("part",),
    "stream.map.input": ("text",),
    "stream.reduce.input": ("text",),
    "fs.defaultFS": ("local", "file:///"),
    "fs.default.name": ("local", "file:///"),
}


class Configuration:
    """Notes which properties have been asked for, so that the others can be accounted for."""

    def __init__(self, arguments: Arguments) -> None:
        self.properties: dict[str, str] = {}
        for path in arguments.all("conf", "additionalconfspec"):
            self.properties |= _read_xml(path)
        for setting in arguments.all("D", "jobconf"):
            name, _, value = setting.partition("=")
            self.properties[current_name(name.strip())] = value
        self.properties = {name: self._expanded(value) for name, value in self.properties.items()}
        # An empty value does not survive the XML in which Hadoop hands a job to its tasks.
        self.passed_over = [
            f"{name} (it has no value)" for name, value in self.properties.items() if not value
        ]
        self.properties = {name: value for name, value in self.properties.items() if value}
        self._asked: set[str] = set()

    def _expanded(self, value: str) -> str:
        """`${name}` stands for another property, and `${env.NAME}` for a variable. An unknown one stays."""

        def meaning(match: re.Match[str]) -> str:
            name = match[1]
            if name.startswith("env."):
                return os.environ.get(name.removeprefix("env."), match[0])
            return self.properties.get(current_name(name), match[0])

        for _ in range(_DEEPEST_REFERENCE):
            value = re.sub(r"\$\{([^${} ]+)\}", meaning, value)
        return value

    def text(self, name: str, default: str = "") -> str:
        self._asked.add(name)
        return self.properties.get(name, default)

    def separator(self, name: str) -> bytes:
        value = os.fsencode(self.text(name, "\t"))
        if b"\n" in value:
            raise UsageError(f"{name} cannot be a line feed")
        return value

    def number(self, name: str, default: int = 0, least: int = 0) -> int:
        return (
            whole_number(name, self.text(name, str(default)), least) if name in self.properties else default
        )

    def switch(self, name: str) -> bool | None:
        """Hadoop takes any other word as no setting."""
        return {"true": True, "false": False}.get(self.text(name).strip().lower())

    def cut(self, side: str) -> Cut:
        return Cut(
            self.separator(f"stream.{side}.output.field.separator"),
            self.number(f"stream.num.{side}.output.key.fields", 1, least=1),
        )

    def keys(self, partitioner: str | None) -> Keys:
        compared_by: tuple[KeySpec, ...] = ()
        if name := self.text("mapreduce.job.output.key.comparator.class"):
            hadoop_class("the comparator", name, "KeyFieldBasedComparator")
            compared_by = parse_key_specs(self.text("mapreduce.partition.keycomparator.options"))
        partitioned_by = None
        fallback = self.text("mapred.partitioner.class", "HashPartitioner")
        name = partitioner or fallback
        if (
            hadoop_class("-partitioner", name, "HashPartitioner", "KeyFieldBasedPartitioner")
            != "HashPartitioner"
        ):
            partitioned_by = parse_key_specs(self.text("mapreduce.partition.keypartitioner.options"))
            if "num.key.fields.for.partition" in self.properties:
                partitioned_by = (KeySpec(end_field=min(self.number("num.key.fields.for.partition"), 10**9)),)
        return Keys(self.separator("mapreduce.map.output.key.field.separator"), compared_by, partitioned_by)

    def account_for_the_rest(self) -> None:
        for name, value in self.properties.items():
            if name in self._asked or value.strip() in _HARMLESS_VALUES.get(name, ()):
                continue
            names_a_class = name.startswith(("mapred", "stream.")) and name.endswith(".class")
            names_a_class &= not name.endswith((".key.class", ".value.class")) or value.strip() != _TEXT
            if name in _HARMLESS_VALUES or names_a_class:
                raise unsupported(f"-D {name}={value}")
            if name.startswith(_HADOOPS_OWN):
                self.passed_over.append(name)


def unsupported(what: str, advice: str = "") -> UsageError:
    return UsageError(f"{what:.300} is not supported, and would change the result{advice and ': '}{advice}")


def hadoop_class(what: str, name: str, *known: str) -> str:
    """Which of these classes of Hadoop's the name stands for, in whichever package."""
    package, _, short = name.strip().rpartition(".")
    if short not in known or not (package.startswith("org.apache.hadoop.") or not package):
        raise unsupported(f"{what} {name}", f"mapfold runs no Java, and has only {', '.join(known)}")
    return short


def _read_xml(path: str) -> dict[str, str]:
    from xml.etree import ElementTree

    try:
        entries = ElementTree.parse(path).iter("property")
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise UsageError(f"cannot read the configuration {path}: {error}") from None
    return {
        current_name(entry.findtext("name", "").strip()): entry.findtext("value", "") for entry in entries
    }
