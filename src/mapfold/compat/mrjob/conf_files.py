"""Reads mrjob.conf files, for the options that bear on a job's result."""

import os
from argparse import Namespace
from typing import Any

import yaml

from mapfold.compat.mrjob import combining
from mapfold.compat.mrjob.combining import ClearedValue
from mapfold.compat.mrjob.conveniences import expand_path
from mapfold.errors import UsageError

_MAPPINGS = {"cmdenv": combining.combine_envs, "jobconf": combining.combine_dicts}
_LISTS = ("upload_files", "upload_dirs", "upload_archives", "py_files")
# By runner: mrjob's other runners pass over them too.
_UNSUPPORTED = {"local": ("setup", "sort_bin"), "hadoop": ("setup", "hadoop_extra_args")}


class _Loader(yaml.SafeLoader):
    def cleared(self: Any, node: Any) -> ClearedValue:
        tag = self.resolve(type(node), node.value, (True, False))
        return ClearedValue(self.construct_object(type(node)(tag, node.value), deep=True))


_Loader.add_constructor("!clear", _Loader.cleared)


def configured(options: Namespace, paths: list[str]) -> Namespace:
    """A job's switches, laid over what these files say for its runner."""
    runner, sections = options.runner or "inline", dict[str, Any]()
    for path in paths[::-1]:
        _gather(path, runner, sections)
    layers: dict[str, list[Any]] = {}
    for path, section in reversed(sections.items()):
        for name, value in section.items():
            if isinstance(name, ClearedValue) or isinstance(value, ClearedValue):
                name, value = _plain(name), _plain(value)
                layers.pop(name, None)
            if value and name in _MAPPINGS and not isinstance(value, dict):
                raise UsageError(f"{name} in {path} must map names to values")
            if value:
                layers.setdefault(name, []).append(value)
    for name in filter(layers.get, _UNSUPPORTED.get(runner, ())):
        raise UsageError(
            f"`{name}` for the {runner} runner is not supported, and is set in {' or '.join(sections)}: "
            "remove it there, or pass over the file with --no-conf"
        )
    merged = Namespace(**vars(options))
    for name, combine in _MAPPINGS.items():
        setattr(merged, name, combine(*layers.get(name, ()), getattr(options, name)))
    merged.cmdenv = {name: str(value) for name, value in merged.cmdenv.items()}
    for name in _LISTS:
        found = combining.combine_path_lists(*layers.get(name, ()))
        setattr(merged, name, [*found, *(getattr(options, name) or ())])
    return merged


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, ClearedValue) else value


def _gather(path: str, runner: str, sections: dict[str, Any]) -> None:
    """Add the runner's section of this file and of those that it includes, the strongest first."""
    path = os.path.realpath(expand_path(path))
    if path in sections:
        return
    try:
        with open(path, encoding="utf-8-sig") as file:
            whole = yaml.load(file, _Loader) or {}
        sections[path] = dict((whole.get("runners") or {}).get(runner) or {})
        includes = list(map(expand_path, combining.combine_lists(whole.get("include"))))
    except (OSError, ValueError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise UsageError(f"cannot use the configuration {path} (--no-conf passes over it): {error}") from None
    for include in includes[::-1]:
        _gather(os.path.join(os.path.dirname(path), include), runner, sections)
