"""Checks whether the files, variables and globals that an earlier run's tasks read are still as they were."""

import os
from collections.abc import Mapping, Sequence

from mapfold.backends import dependencies
from mapfold.backends.launcher import worker_environment
from mapfold.protocol import Dependency
from mapfold.shipping import generators
from mapfold.shipping.shipment import Lookup
from mapfold.shipping.snapshot import answer


def first_change(recorded: Sequence[Dependency], in_process: bool) -> tuple[int, str]:
    """How many still hold before the first that does not, and what the user would call that one."""
    environment = os.environ if in_process else worker_environment()
    checked: set[Dependency] = set()
    for count, dependency in enumerate(recorded):
        if dependency not in checked:
            state, label = _now(dependency, environment)
            if state != dependency.state:
                return count, label
            checked.add(dependency)
    return len(recorded), ""


def _now(dependency: Dependency, environment: Mapping[str, str]) -> tuple[str, str]:
    name = dependency.name
    if state_of := dependencies.STATE_OF_PATH.get(dependency.kind):
        return state_of(name), f"the folder {name}" if dependency.kind == "folder" else f"the file {name}"
    if dependency.kind == "variable":
        label = (
            "the environment" if name == dependencies.ALL_VARIABLES else f"the environment variable {name}"
        )
        return dependencies.state_of_variable(name, environment), label
    module, looked_up, variable = name.partition(":")
    if not looked_up:
        generator = generators.shared_generators().get(name)
        return dependencies.digest(generator and generators.state_of(generator)), f"the state of `{name}`"
    found = answer(Lookup(module or None, variable))
    label = f"the variable {variable!r}" if variable.isidentifier() else f"the module {module}"
    return "" if isinstance(found, str) else found.fingerprint, label if module else "a class of the records"
