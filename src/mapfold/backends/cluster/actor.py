"""The Ray actor around a node's agent. It has few methods, as Ray disassembles each to send it."""

import gc
import os
from typing import Any

import ray

from mapfold.backends import launcher
from mapfold.backends.cluster.without_arrow import prepare_serializer
from mapfold.errors import MapfoldError

READERS = 4  # calls for run files that a node serves at once


class AgentActor:
    def __init__(self) -> None:
        """It takes no arguments, or Ray would set up its serializer first."""
        gc.freeze()  # Ray's modules would otherwise be searched for garbage again and again
        os.environ.pop("PYTHONBREAKPOINT", None)  # Ray's debugger, which works only in its own processes
        launcher.prestart()
        prepare_serializer()
        from mapfold.backends.cluster.agent import Agent

        self._agent = Agent()

    def call(self, method: str, *arguments: Any) -> Any:
        """mapfold's own errors are returned as values, which keeps Ray's wrapping off their messages."""
        try:
            return getattr(self._agent, method)(*arguments)
        except MapfoldError as error:
            return error.with_traceback(None)

    @ray.method(concurrency_group="read")
    def read(self, batch: bytes) -> list[Any]:
        from mapfold.backends.cluster.transfer import serve

        return serve(batch)


def answer_of(call: Any) -> Any:
    if isinstance(answer := ray.get(call), MapfoldError):
        raise answer
    return answer
