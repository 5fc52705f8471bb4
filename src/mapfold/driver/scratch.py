"""Names a job's scratch folder, so that another run of the job finds it."""

import os
from hashlib import sha256

from mapfold.backends.folders import private_root
from mapfold.eventlog import LOG_FILE
from mapfold.settings import default_scratch


def job_id(identity: str) -> str:
    return sha256(identity.encode("utf-8", "surrogatepass")).hexdigest()[:16]


def kept_log(output: str, scratch: str | None) -> str | None:
    """The log of the failed job that was to write `output`."""
    from mapfold.driver.commit import canonical

    path = os.path.join(private_root(scratch or default_scratch()), job_id(canonical(output)), LOG_FILE)
    return path if os.path.exists(path) else None
