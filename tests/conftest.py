import os
import signal

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from services.ray import ray_address, shared_cluster  # noqa: F401

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_scratch(tmp_path_factory):
    """Failed jobs keep their scratch, and the tests fail many."""
    os.environ["TMPDIR"] = str(tmp_path_factory.mktemp("scratch"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(params=["in-process", "local", pytest.param("ray", marks=pytest.mark.services)])
def settings(request):
    """The keywords that run a job on each backend."""
    if request.param == "ray":
        return {"cluster": request.getfixturevalue("ray_address")}
    return {"workers": 0 if request.param == "in-process" else 2}


def pytest_configure():
    """A run that a shell puts in the background ignores Ctrl-C, and so would each program that it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
