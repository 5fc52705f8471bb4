"""Runs jobs on an existing Ray cluster.

Ray says which nodes exist, grants CPUs (a placement group for each), and carries messages. On each node
that grants any, one actor, the agent, runs the same worker processes as the local backend and serves
ranges of the node's run files to other agents.
"""

import gc
from importlib.util import find_spec

from mapfold.backends.base import Backend
from mapfold.errors import UsageError
from mapfold.settings import Settings
from mapfold.variables import variables_set


def _import_ray() -> None:
    if not find_spec("ray"):
        raise UsageError("a cluster needs Ray: pip install 'mapfold[ray]'")
    collecting = gc.isenabled()
    gc.disable()  # it would take a fifth of the import's time, and find nothing
    try:
        # The Java behind hdfs:// handles SIGSEGV as a matter of course, and Ray would take that from it.
        with variables_set({"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"}):
            import ray  # noqa: F401
    finally:
        if collecting:
            gc.enable()


def open_cluster(settings: Settings) -> Backend:
    _import_ray()
    from mapfold.backends.cluster.backend import RayBackend

    return RayBackend(settings)


def clean(address: str, scratch: str | None, job: str | None) -> int:
    """Remove what one job, or every job not running, has kept on the nodes. Returns the bytes freed."""
    _import_ray()
    from mapfold.backends.cluster.session import connect

    return connect(address).clean(scratch, job)
