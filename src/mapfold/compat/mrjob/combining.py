"""`mrjob.conf`: ways to merge layers of options. Later layers win, and None is no layer."""

import os
import shlex
from collections.abc import Iterable, Mapping
from glob import glob
from typing import Any, NamedTuple

from mapfold.compat.mrjob.conveniences import as_property, expand_path

Layer = Mapping[str, Any] | None


class ClearedValue(NamedTuple):
    """It replaces what earlier layers have, instead of adding to it."""

    value: Any


def combine_values(*values: Any) -> Any:
    return next((value for value in values[::-1] if value is not None), None)


def combine_lists(*lists: Any) -> list[Any]:
    """What is no list counts as a list of one."""
    combined: list[Any] = []
    for each in lists:
        if each is not None:
            is_list = isinstance(each, Iterable) and not isinstance(each, str | bytes | dict)
            combined += each if is_list else [each]
    return combined


def combine_cmds(*commands: Any) -> list[str] | None:
    command = combine_values(*commands)
    return None if command is None else shlex.split(command) if isinstance(command, str) else list(command)


def _merged(layers: Iterable[Layer], as_variables: bool) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for name, value in (entry for layer in layers for entry in (layer or {}).items()):
        if isinstance(value, ClearedValue):
            merged[name] = value.value
            if value.value is None:
                del merged[name]
        elif as_variables and name.endswith("PATH") and merged.get(name):
            merged[name] = f"{value}{os.pathsep}{merged[name]}"
        else:
            merged[name] = value
    return merged


def combine_dicts(*layers: Layer) -> dict[str, Any]:
    return _merged(layers, as_variables=False)


def combine_envs(*layers: Layer) -> dict[str, Any]:
    """A later PATH, PYTHONPATH or the like goes in front of an earlier one."""
    return _merged(layers, as_variables=True)


combine_local_envs = combine_envs


def combine_jobconfs(*layers: Layer) -> dict[str, str]:
    return {name: as_property(value) for name, value in combine_dicts(*layers).items() if value is not None}


def combine_paths(*paths: str | None) -> Any:
    return expand_path(combine_values(*paths))


def combine_path_lists(*lists: Any) -> list[str]:
    paths = map(expand_path, combine_lists(*lists))
    return [found for path in paths for found in sorted(glob(path)) or [path]]
