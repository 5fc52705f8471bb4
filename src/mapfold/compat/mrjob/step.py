"""`mrjob.step`: what one round of a job consists of."""

from collections.abc import Iterable, Iterator
from typing import Any

from mapfold.errors import JobFailed, UsageError

ROLES = ("mapper", "combiner", "reducer")
PARTS = (
    *(role + part for role in ROLES for part in ("", "_init", "_final", "_cmd", "_pre_filter")),
    "mapper_raw",
)
INPUT, OUTPUT, GENERIC_ARGS = "<input>", "<output>", "<generic args>"

StepFailedException = JobFailed


def _each_pair(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    yield key, value


def _each_value(key: Any, values: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for value in values:
        yield key, value


class MRStep:
    def __init__(self, **parts: Any) -> None:
        for name in sorted(parts.keys() - {*PARTS, "jobconf"}):
            raise TypeError(f"MRStep() got an unexpected keyword argument {name!r}")
        if not parts.keys() & PARTS:
            raise ValueError("a step needs a mapper, a combiner or a reducer")
        self._parts = {name: part for name, part in parts.items() if part}
        clashes = [(f"{name.partition('_')[0]}_cmd", name) for name in PARTS if not name.endswith("_cmd")]
        for one, other in [*clashes, ("mapper_raw", "mapper"), ("mapper_raw", "mapper_pre_filter")]:
            if one in self._parts and other in self._parts:
                raise ValueError(f"a step cannot have both {one} and {other}")

    def __repr__(self) -> str:
        return f"MRStep({', '.join(f'{name}={part!r}' for name, part in self._parts.items())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MRStep) and self._parts == other._parts

    def __getitem__(self, name: str) -> Any:
        if name == "mapper" or (name in ROLES and self.has(name)):
            return self._parts.get(name, _each_pair if name == "mapper" else _each_value)
        return self._parts.get(name)

    def has(self, role: str) -> bool:
        return any(name.startswith(role) for name in self._parts)


def stations(steps: list[MRStep]) -> list[tuple[int, str]]:
    """The step number and role of each mapper, combiner and reducer that runs, in order."""
    return [
        (number, role)
        for number, step in enumerate(steps)
        for role in ROLES
        if step.has(role) or (role == "mapper" and (number == 0 or step.has("combiner")))
    ]


class _Refused:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UsageError(f"the job has a {type(self).__name__}, and mapfold runs neither Spark nor Java")


class JarStep(_Refused): ...


class SparkStep(_Refused): ...


class SparkJarStep(_Refused): ...


class SparkScriptStep(_Refused): ...
