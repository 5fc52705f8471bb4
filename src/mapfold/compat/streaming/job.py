"""Turns a Streaming command line into a dataset, and into the way that it is to be written."""

import os
import re
from contextlib import suppress
from typing import Any

from msgspec import structs

from mapfold.compat import fingerprints, lines, luggage, programs, steps
from mapfold.compat.properties import as_environment, whole_number
from mapfold.compat.streaming.arguments import Arguments, command_words, input_patterns
from mapfold.compat.streaming.configuration import Configuration, hadoop_class, unsupported
from mapfold.compat.streaming.spec import Cut, Keys, Step, Surroundings
from mapfold.dataset import Dataset
from mapfold.driver.result import Result
from mapfold.errors import UsageError
from mapfold.formats.paths import list_files, pin, pin_all

_CODECS = {"DefaultCodec": "deflate", "DeflateCodec": "deflate", "GzipCodec": "gzip"}
_CODECS |= {"BZip2Codec": "bz2", "ZStandardCodec": "zstd"}
_JAVA_CLASS = re.compile(r"([a-z_][a-z0-9_]*\.){2,}[A-Z][A-Za-z0-9_$]*[a-z][A-Za-z0-9_$]*")
_NO_EFFECT = ("libjars", "jt", "tokenCacheFile", "mapdebug", "reducedebug", "background")


class StreamingJob:
    """Making one checks the whole command line. `settings` are mapfold's own, and win over properties."""

    def __init__(self, arguments: Arguments, settings: dict[str, Any]) -> None:
        self._arguments, self._conf = arguments, Configuration(arguments)
        for option in ("input", "output"):
            if not arguments.first(option):
                raise UsageError(f"-{option} is required: see `mapfold streaming --help`")
        self._refuse_options()
        self._settings = self._from_properties() | {k: v for k, v in settings.items() if v is not None}
        steps.check_settings(self._settings)
        self._reducers = self._conf.number("mapreduce.job.reduces", 1)
        if (given := arguments.first("numReduceTasks")) is not None:
            self._reducers = whole_number("-numReduceTasks", given)
        if arguments.first("reducer") == "NONE":
            self._reducers = 0
        self._inputs, self._output = self._input_paths(), pin(_local(arguments.all("output")[0]), "-output")
        self.name = self._conf.text("mapreduce.job.name") or "streaming"
        self.notes = [f"-cmdenv {name}: as in Hadoop, a space ends the value" for name in self._cut_short()]
        self._compression = self._output_compression()
        self._dataset = self._steps()
        self._conf.account_for_the_rest()
        idle = [f"-{option}" for option in _NO_EFFECT if arguments.all(option)] + self._conf.passed_over
        if idle:
            self.notes.append(f"passing over what has no effect here: {', '.join(idle)}")

    def run(self, overwrite: bool) -> Result:
        return steps.write(
            self._dataset,
            self._output,
            self._settings,
            overwrite=overwrite,
            compression=self._compression,
            empty_parts=not self._arguments.all("lazyOutput"),
        )

    def _refuse_options(self) -> None:
        harmless = {
            "inputreader": (),
            "io": ("text",),
            "fs": ("local", "file:///"),
            "dfs": ("local", "file:///"),
        }
        for option, values in harmless.items():
            if (value := self._arguments.first(option)) is not None and value not in values:
                raise unsupported(f"-{option} {value}", "give paths as full URLs" * option.endswith("fs"))
        if name := self._class("outputformat", "mapred.output.format.class"):
            hadoop_class("-outputformat", name, "TextOutputFormat")

    def _class(self, option: str, name: str) -> str:
        fallback = self._conf.text(name)
        return self._arguments.first(option) or fallback

    def _from_properties(self) -> dict[str, Any]:
        conf = self._conf
        speculation = {conf.switch(f"mapreduce.{kind}.speculative") for kind in ("map", "reduce")} - {None}
        attempts = max(conf.number(f"mapreduce.{kind}.maxattempts", least=1) for kind in ("map", "reduce"))
        timeout = "mapreduce.task.timeout"
        return {
            "attempts": attempts or None,
            "timeout": conf.number(timeout) / 1000 if conf.text(timeout) else None,
            "speculate": all(speculation) if speculation else None,
            "compress_runs": conf.switch("mapreduce.map.output.compress"),
        }

    def _output_compression(self) -> str | None:
        name = "mapreduce.output.fileoutputformat.compress"
        codec = self._conf.text(f"{name}.codec", "DefaultCodec")
        return _CODECS[hadoop_class("the codec", codec, *_CODECS)] if self._conf.switch(name) else None

    def _input_paths(self) -> tuple[str, ...]:
        paths: list[str] = []
        for choices in (
            choices for value in self._arguments.all("input") for choices in input_patterns(value)
        ):
            found = []
            for choice in choices if len(choices) > 1 else ():  # it is enough that one of them matches
                with suppress(UsageError):
                    found += [choice] * bool(list_files([pin(_local(choice))]))
            paths += found or choices
        return pin_all(map(_local, paths))

    def _cut_short(self) -> list[str]:
        """Only the variables' names: a value may be a secret."""
        return [
            entry.partition("=")[0]
            for entry in self._arguments.all("cmdenv")
            if any("=" not in word for word in entry.split(" ")[1:] if word)
        ]

    def _surroundings(self) -> Surroundings:
        arguments, conf = self._arguments, self._conf

        def listed(name: str, *options: str) -> list[str]:
            lists = [conf.text(f"mapreduce.job.cache.{name}"), *arguments.all(name, *options)]
            return [_local(spec) for specs in lists for spec in specs.split(",") if spec]

        files, archives = listed("files", "file", "cacheFile"), listed("archives", "cacheArchive")
        items = luggage.pack(files, archives, carry=bool(self._settings.get("cluster")))
        properties = {"mapreduce.job.name": self.name} | conf.properties
        properties["mapreduce.job.reduces"] = str(self._reducers)
        properties["mapreduce.output.fileoutputformat.outputdir"] = self._output
        return Surroundings(
            items,
            None if items else os.getcwd(),
            as_environment(properties),
            _variables(" ".join(arguments.all("cmdenv")).split(" ")),
            os.fsencode(conf.text("stream.stderr.reporter.prefix", "reporter:")),
            conf.switch("stream.non.zero.exit.is.failure") is not False,
        )

    def _command(self, role: str) -> Any:
        command = self._arguments.first(role)
        if command is None or re.fullmatch(
            r"org\.apache\.hadoop\.mapred\.lib\.Identity(Mapp|Reduc)er", command
        ):
            return "identity"
        if role == "reducer" and command.lower() == "aggregate":
            return "aggregate"
        if _JAVA_CLASS.fullmatch(command) and not os.path.exists(command):
            raise unsupported(f"-{role} {command}", "it is a Java class, and mapfold runs only commands")
        if not (words := command_words(command)):
            raise UsageError(f"-{role} needs a command")
        if os.path.realpath(words[0]) in map(os.path.realpath, self._arguments.all("file")):
            words[0] = os.path.basename(words[0])
        return tuple(words)

    def _printed(self, side: str, is_last: bool) -> Cut | None:
        conf = self._conf
        cut = conf.cut(side)
        form = conf.text(f"stream.{side}.output", "text")
        if form.lower() != "text" and (form.lower() != "keyonlytext" or not is_last):
            raise unsupported(f"-D stream.{side}.output={form}")
        return cut if form.lower() == "text" else None

    def _step(self, role: Any, command: Any, around: Surroundings, keys: Keys) -> Step:
        side = "map" if role == "mapper" else "reduce"
        is_last = role == "reducer" or not self._reducers
        written_with = self._conf.separator("mapreduce.output.textoutputformat.separator")
        settings = self._conf.text(
            f"mapreduce.{'reduce' if role == 'reducer' else 'map'}.env", self._conf.text("mapred.child.env")
        )
        around = structs.replace(around, cmdenv=_variables(settings.split(",")) | around.cmdenv)
        return Step(
            role,
            command,
            around,
            keys,
            self._conf.separator(f"stream.{side}.input.field.separator"),
            None if isinstance(command, str) else self._printed(side, is_last),
            written_with if is_last else None,
        )

    def _through(self, dataset: Dataset, step: Step) -> Dataset:
        if not isinstance(step.command, str):
            around, is_local = step.surroundings, not self._settings.get("cluster")
            environment = (dict(os.environ) if is_local else {}) | around.variables | around.cmdenv
            if is_local:  # a cluster's nodes have programs of their own
                programs.check(
                    step.role, step.command, around.folder, around.luggage, environment.get("PATH")
                )
            shipped = luggage.local_paths(around.luggage)
            step = structs.replace(
                step, fingerprint=fingerprints.of_command(step.command, shipped, environment)
            )
        kind: Any = "combine_blocks" if step.role == "combiner" else "blocks"
        return steps.through(dataset, step, f"the {step.role}", kind)

    def _mapped(self, mapper: Step) -> Dataset:
        conf = self._conf
        name = self._class("inputformat", "mapred.input.format.class") or "TextInputFormat"
        form = hadoop_class(
            "-inputformat", name, "TextInputFormat", "KeyValueTextInputFormat", "NLineInputFormat"
        )
        drops_key = conf.switch("stream.map.input.ignoreKey")
        drops_key = mapper.command != "identity" and (
            form == "TextInputFormat" if drops_key is None else drops_key
        )
        numbered = form != "KeyValueTextInputFormat" and not drops_key
        if numbered and mapper.command == "identity" and self._reducers:
            raise unsupported(
                "with no -mapper the keys are byte offsets, and sorting those", "use `-mapper cat`"
            )
        read = Cut() if numbered else None
        if form == "KeyValueTextInputFormat":
            read = Cut(conf.separator("mapreduce.input.keyvaluelinerecordreader.key.value.separator")[:1])
        per_map = "mapreduce.input.lineinputformat.linespermap"
        conf.text("mapreduce.input.fileinputformat.input.dir.recursive")  # they always are
        source = lines.LineBlocks(
            self._inputs,
            lines.HadoopLines,
            maps=conf.number("mapreduce.job.maps"),
            as_hadoop=not self._settings.get("split_size"),
            least_split=conf.number("mapreduce.input.fileinputformat.split.minsize"),
            lines_per_split=conf.number(per_map, 1, least=1) if form == "NLineInputFormat" else 0,
            numbered=numbered,
        )
        mapper = structs.replace(mapper, read=read, joined_by=None if drops_key else mapper.joined_by)
        return self._through(steps.read(source), mapper)

    def _steps(self) -> Dataset:
        around, keys = self._surroundings(), self._conf.keys(self._arguments.first("partitioner"))
        dataset = self._mapped(self._step("mapper", self._command("mapper"), around, keys))
        if not self._reducers:
            return dataset
        reducer = self._command("reducer")
        combiner = "aggregate" if reducer == "aggregate" else self._command("combiner")
        if isinstance(combiner, tuple) and self._reducers > 1:
            keys = structs.replace(keys, pinned_among=self._reducers)
        if combiner != "identity":
            dataset = self._through(dataset, self._step("combiner", combiner, around, keys))
        dataset = steps.shuffled(dataset, self._reducers, partitioner=keys)
        return self._through(dataset, self._step("reducer", reducer, around, keys))


def _variables(entries: list[str]) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in entries if entry.find("=") > 0)


def _local(path: str) -> str:
    """Hadoop also spells a local path with one slash after the scheme."""
    return re.sub("^file:(?=/[^/])", "", path)
