"""The rules for an output, which are the same on every file system."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from mapfold.driver.commit.ownership import users_own
from mapfold.errors import JobFailed, MapfoldError, UsageError
from mapfold.formats.hidden import COMMIT_PLAN, SUCCESS, staging_folder
from mapfold.settings import switch


class Destination(ABC):
    """An output folder, and a hidden staging folder beside it that one job at a time may hold."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.staging = staging_folder(path)
        self._plan = f"{self.staging}/{COMMIT_PLAN}"
        self._parts = f"{self.staging}/parts"
        self._overwrite = False
        self._locked = False

    def open(self, *, overwrite: bool, inputs: Sequence[str], resume: bool) -> None:
        self._overwrite = switch("overwrite", overwrite)
        with self._failing_as(UsageError, "write to"):
            if self._names() is not None and (victim := self._overlap(inputs)):
                raise UsageError(f"the output {self.path} overlaps the input {victim}: write somewhere else")
            self._claim()
            try:
                self._check_replaceable(UsageError)
                if not resume:
                    self._remove(self._parts)
                self._prepare()
            except BaseException:
                self.abandon(keep=True)
                raise

    def staged(self, name: str) -> str:
        """Where a worker writes one attempt's part file."""
        return f"{self._parts}/{name}"

    def holds(self, staged: str, size: int) -> bool:
        return posixpath.dirname(staged) == self._parts and self._size(staged) == size

    def kept(self) -> int:
        """How many bytes the staged parts hold."""
        return sum(self._staged_sizes().values())

    def prune(self, keep: Collection[str]) -> None:
        """Remove every other staged part, to make room. Call it only while no worker is writing."""
        for staged in self._staged_sizes().keys() - set(keep) if self._may_prune() else ():
            self._remove_file(staged)

    def _may_prune(self) -> bool:
        return self._locked and self._still_locked()

    def commit(self, parts: Sequence[tuple[str, str]]) -> None:
        """Publish (staged path, final name) pairs. The files of losing attempts are dropped."""
        with self._failing_as(JobFailed, "commit"):
            if not self._still_locked():
                raise JobFailed(f"this job was silent for so long that another has taken over {self.path}")
            self._check_replaceable(JobFailed)
            self._publish(parts)
        self.abandon(keep=False)

    def abandon(self, keep: bool) -> None:
        """Let go of the output. With `keep`, any staged parts stay for a job that resumes."""
        if self._locked:
            self._locked = False
            with suppress(OSError):  # it must not hide why the job ended; the next job tidies up
                self._release(keep)

    def clean(self) -> int:
        with self._failing_as(UsageError, "clean up beside"):
            if not self._exists(self.staging):
                return 0
            self._claim()
            size = self.kept()
            self.abandon(keep=False)
            return size

    def _claim(self) -> None:
        self._lock()
        self._locked = True
        try:
            self._recover()
        except BaseException:
            self.abandon(keep=True)
            raise

    def _busy(self) -> UsageError:
        return UsageError(f"another job is writing to {self.path}: wait for it, or write somewhere else")

    def _not_a_folder(self) -> UsageError:
        return UsageError(f"the output {self.path} already exists as a file: name a new folder")

    def _check_replaceable(self, failure: type[MapfoldError]) -> None:
        names = self._names()
        if names is None:
            return
        foreign = users_own(names, self._label() if SUCCESS in names else None)
        if foreign or (set(names) - {".DS_Store"} and SUCCESS not in names):
            why = f"it holds {foreign[0]!r}" if foreign else f"it has no {SUCCESS}"
            raise failure(
                f"the output {self.path} already exists, and overwrite replaces only an empty folder "
                f"or an earlier job's output ({why}): remove it, or write somewhere else"
            )
        if not self._overwrite:
            raise failure(
                f"the output {self.path} already exists: replace it with overwrite=True (--overwrite), "
                "or write somewhere else"
            )

    @contextmanager
    def _failing_as(self, failure: type[MapfoldError], action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise failure(f"cannot {action} the output {self.path}: {error.strerror or error}") from None

    @abstractmethod
    def _staged_sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def _remove_file(self, path: str) -> None: ...

    @abstractmethod
    def _names(self) -> list[str] | None:
        """All that the output holds, a folder with "/" after its name; None if there is no output.

        Of the folders in it, only `.mapfold/` need be entered: any other is the user's already.
        """

    @abstractmethod
    def _write_success(self, folder: str, parts: Sequence[str]) -> None:
        """Write the empty marker, with `label_for(parts)` as an attribute where files can have one."""

    @abstractmethod
    def _label(self) -> str | None:
        """That attribute of the output's marker."""

    @abstractmethod
    def _overlap(self, inputs: Sequence[str]) -> str | None:
        """An input that is the output, or lies inside it."""

    @abstractmethod
    def _exists(self, path: str) -> bool: ...

    @abstractmethod
    def _size(self, path: str) -> int | None: ...

    @abstractmethod
    def _remove(self, path: str) -> None:
        """Remove a folder and all that it holds, if it exists."""

    @abstractmethod
    def _lock(self) -> None:
        """Make the staging folder and hold it, or raise `_busy()`."""

    @abstractmethod
    def _still_locked(self) -> bool:
        """False if the lock was a lease, which has lapsed and been taken over."""

    @abstractmethod
    def _recover(self) -> None:
        """Finish or undo a commit that was cut short."""

    @abstractmethod
    def _prepare(self) -> None:
        """Make ready for workers to write parts."""

    @abstractmethod
    def _publish(self, parts: Sequence[tuple[str, str]]) -> None: ...

    @abstractmethod
    def _release(self, keep: bool) -> None:
        """Drop the lock, and the staging folder unless it has parts to keep or a commit to recover."""
