"""Connects this process to Ray, and words what can go wrong."""

import faulthandler
import logging
import os
import signal
import socket
import sys
import threading
from typing import Any
from urllib.parse import urlsplit

import ray

from mapfold.backends.cluster.without_arrow import prepare_serializer
from mapfold.errors import UsageError
from mapfold.variables import variables_set

_PATIENCE = 5.0
# Otherwise Ray reports each call to its dashboard, over a connection that takes 0.25 s to close.
_NO_TASK_EVENTS = "RAY_task_events_report_interval_ms"
_print_for_ray: Any = getattr(ray._private.worker, "print_to_stdstream", None)  # Ray may rename it


def _warn_on_stderr(data: dict[str, Any], ignore_prefix: bool) -> None:
    """Ray announces a node's death on stdout, among whatever results the program prints."""
    _print_for_ray(data | {"is_err": True} if data.get("pid") == "raylet" else data, ignore_prefix)


def join_cluster(address: str) -> None:
    _probe(address)
    on_terminate, on_error = signal.getsignal(signal.SIGTERM), sys.excepthook
    dumps_on_faults = faulthandler.is_enabled()
    ray._private.worker.print_to_stdstream = _warn_on_stderr
    try:
        with variables_set({_NO_TASK_EVENTS: os.environ.get(_NO_TASK_EVENTS, "0")}):
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        prepare_serializer()
    except Exception as error:
        ray.shutdown()
        raise UsageError(f"cannot use the Ray cluster at {address}: {_explained(error)}") from None
    finally:  # the program keeps its own handlers
        if not dumps_on_faults:
            faulthandler.disable()
        sys.excepthook = on_error
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)


def _probe(address: str) -> None:
    """Ray itself retries for minutes, and takes "local" as an order to start a new cluster."""
    found = address
    if address == "auto":
        try:
            found = ray._private.services.get_ray_address_from_environment(address, None) or ""
        except ConnectionError:
            raise UsageError(
                "found no Ray cluster: run `ray start` on this machine, or give HOST:PORT"
            ) from None
    try:
        parts = urlsplit(found if "://" in found else f"//{found}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise UsageError(f'cluster must be "auto" or the HOST:PORT of a Ray head, not {found!r}')
    try:
        with socket.create_connection((host, port), _PATIENCE) as connection:
            if os.environ.get("RAY_USE_TLS", "0") in ("0", "false") and not _speaks_grpc(connection):
                raise OSError("something else listens there. Give the port that `ray start --head` printed")
    except OSError as error:
        raise UsageError(f"cannot reach a Ray cluster at {found}: {error.strerror or error}") from None


def _speaks_grpc(connection: socket.socket) -> bool:
    """An HTTP/2 server's first frame is of the type SETTINGS."""
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    return connection.recv(9)[3:4] == b"\x04"


def _explained(error: Exception) -> str:
    if isinstance(error, ray.exceptions.AuthenticationError):
        return "it refused this machine's token. Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN to the cluster's"
    return str(error).strip()
