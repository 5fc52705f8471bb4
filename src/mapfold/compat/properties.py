"""Hadoop's job properties: their old names, and how a task finds them in its environment."""

import re
from collections.abc import Mapping

from mapfold.errors import UsageError

# New names, less "mapreduce.", and the old ones.
_RENAMED = {
    "job.reduces": "mapred.reduce.tasks",
    "job.maps": "mapred.map.tasks",
    "job.name": "mapred.job.name",
    "job.id": "mapred.job.id",
    "job.local.dir": "job.local.dir",
    "job.cache.files": "mapred.cache.files",
    "job.cache.archives": "mapred.cache.archives",
    "job.output.key.comparator.class": "mapred.output.key.comparator.class",
    "job.output.group.comparator.class": "mapred.output.value.groupfn.class",
    "task.timeout": "mapred.task.timeout",
    "task.id": "mapred.tip.id",
    "task.attempt.id": "mapred.task.id",
    "task.partition": "mapred.task.partition",
    "task.output.dir": "mapred.work.output.dir",
    "task.ismap": "mapred.task.is.map",
    "map.input.file": "map.input.file",
    "map.input.start": "map.input.start",
    "map.input.length": "map.input.length",
    "map.maxattempts": "mapred.map.max.attempts",
    "map.speculative": "mapred.map.tasks.speculative.execution",
    "map.output.compress": "mapred.compress.map.output",
    "map.output.key.field.separator": "map.output.key.field.separator",
    "reduce.maxattempts": "mapred.reduce.max.attempts",
    "reduce.speculative": "mapred.reduce.tasks.speculative.execution",
    "partition.keypartitioner.options": "mapred.text.key.partitioner.options",
    "partition.keycomparator.options": "mapred.text.key.comparator.options",
    "input.fileinputformat.inputdir": "mapred.input.dir",
    "input.fileinputformat.input.dir.recursive": "mapred.input.dir.recursive",
    "input.fileinputformat.split.minsize": "mapred.min.split.size",
    "input.lineinputformat.linespermap": "mapred.line.input.format.linespermap",
    "input.keyvaluelinerecordreader.key.value.separator": "key.value.separator.in.input.line",
    "input.linerecordreader.line.maxlength": "mapred.linerecordreader.maxlength",
    "output.textoutputformat.separator": "mapred.textoutputformat.separator",
    "output.fileoutputformat.outputdir": "mapred.output.dir",
    "output.fileoutputformat.compress": "mapred.output.compress",
    "output.fileoutputformat.compress.codec": "mapred.output.compression.codec",
}
_OLD_NAMES = {f"mapreduce.{new}": old for new, old in _RENAMED.items()}
_NEW_NAMES = {old: new for new, old in _OLD_NAMES.items()}


def current_name(name: str) -> str:
    return _NEW_NAMES.get(name, name)


def old_name(name: str) -> str:
    return _OLD_NAMES.get(name, name)


def variables_for(name: str) -> list[str]:
    """The environment variables that hold a property: under this name first, then under its other."""
    names = [name, *filter(None, [_OLD_NAMES.get(name), _NEW_NAMES.get(name)])]
    return [re.sub("[^A-Za-z0-9]", "_", known) for known in names]


def as_environment(properties: Mapping[str, str]) -> dict[str, str]:
    return {variable: value for name, value in properties.items() for variable in variables_for(name)}


def whole_number(name: str, text: str, least: int = 0) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,19}", text.strip()) or int(text.strip()) < least:
        raise UsageError(f"{name} must be a whole number of {least} or more, not {text!r:.80}")
    return int(text.strip())
