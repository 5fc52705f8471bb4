"""Where attempts run. This file imports nothing, so that `launcher` can start a worker at once."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mapfold.backends.base import Backend
    from mapfold.settings import Settings


def open_backend(settings: "Settings") -> "Backend":
    if settings.cluster:
        from mapfold.backends.cluster import open_cluster

        return open_cluster(settings)
    if settings.workers == 0:
        from mapfold.backends.inprocess import InProcessBackend

        return InProcessBackend(settings)
    from mapfold.backends.launcher import prestart
    from mapfold.settings import usable_cores

    prestart(max(1, usable_cores() // settings.workers))
    from mapfold.backends.local import LocalBackend

    return LocalBackend(settings)
