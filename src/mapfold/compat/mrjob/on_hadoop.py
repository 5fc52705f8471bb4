"""How Hadoop would sort and partition a step, for a job that is run with `-r hadoop`."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from mapfold.compat.streaming.arguments import Arguments
from mapfold.compat.streaming.configuration import Configuration, hadoop_class
from mapfold.compat.streaming.spec import Cut, Keys

_FOR_SORT_VALUES = {
    "stream.num.map.output.key.fields": "2",
    "mapreduce.partition.keypartitioner.options": "-k1,1",
}


class Sorting(Struct, frozen=True):
    keys: Keys
    cut: Cut
    joined_by: bytes

    def keyed(self, block: Any, combined: bool) -> Any:
        from mapfold.compat.fields import Split
        from mapfold.compat.streaming.tasks import for_shuffle

        # A combiner gets its keys before a tab, whatever ended them in the mapper's lines.
        cut = Cut() if combined and self.cut.separator != b"\t" else self.cut
        split = Split(block, cut.separator, cut.n)
        return for_shuffle(self.keys, split.keys(), split.values())

    def lines(self, chunks: Iterator[Any]) -> Iterator[bytes]:
        from mapfold.compat.streaming.tasks import as_lines, as_printed

        return as_lines((as_printed(self.keys, chunk) for chunk in chunks), self.joined_by)


def sorting_of(properties: dict[str, str], partitioner: str | None, sort_values: bool) -> Sorting | None:
    """None if the step asks for nothing that mrjob's local runner would not do."""
    implied, usual = (_FOR_SORT_VALUES, "KeyFieldBasedPartitioner") if sort_values else ({}, None)
    asked = _sorting(implied | properties, partitioner or usual)
    return None if asked == _sorting(implied, usual) else asked


def refuse_what_needs_java(
    properties: dict[str, str], input_format: str | None, output_format: str | None
) -> None:
    """Hadoop would give another result with these."""
    hadoop_class("HADOOP_INPUT_FORMAT", input_format or "TextInputFormat", "TextInputFormat")
    hadoop_class("HADOOP_OUTPUT_FORMAT", output_format or "TextOutputFormat", "TextOutputFormat")
    # To mrjob a path with no scheme is local, whatever the default file system is.
    conf = _configuration({name: value for name, value in properties.items() if not name.startswith("fs.")})
    conf.keys(None)
    conf.account_for_the_rest()


def _configuration(properties: dict[str, str]) -> Configuration:
    return Configuration(Arguments({"D": [f"{name}={value}" for name, value in properties.items()]}, []))


def _sorting(properties: dict[str, str], partitioner: str | None) -> Sorting:
    conf = _configuration(properties)
    return Sorting(
        conf.keys(partitioner), conf.cut("map"), conf.separator("stream.reduce.input.field.separator")
    )
