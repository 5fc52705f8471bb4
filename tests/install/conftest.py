"""Fresh installs outside the checkout, used by somebody other than root."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST = PROJECT["requires-python"].removeprefix(">=")
NEWEST = [line for line in PROJECT["classifiers"] if ":: Python :: 3." in line][-1].split()[-1]
STORAGE_EXTRAS = ["s3", "hdfs", "http"]
NOBODY = 65534


def call(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, umask=0o022)
    assert done.returncode == 0, done.stdout + done.stderr


class User:
    """Somebody with an empty home, who may read an install. Only root can become another user."""

    def __init__(self, install, home):
        self.home, self.bin = home, install / "bin"
        self.environment = {"HOME": str(home), "TMPDIR": str(home), "PATH": f"{self.bin}:/usr/bin:/bin"}
        if os.getuid() == 0:
            os.chown(home, NOBODY, NOBODY)

    @staticmethod
    def become():
        if os.getuid() == 0:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)

    def run(self, program, *arguments, status=0, stdin=""):
        done = subprocess.run(
            [self.bin / program, *arguments],
            input=stdin,
            cwd=self.home,
            env=self.environment,
            preexec_fn=self.become,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def save(self, name, text):
        (self.home / name).write_text(text)
        (self.home / name).chmod(0o644)
        return name


@pytest.fixture(scope="session")
def public():
    """pytest's own folders, and perhaps the checkout, are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="mapfold-install-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def repository(public):
    """The working tree as a commit would have it."""
    copy = public / "repository"
    shutil.copytree(ROOT / "src", copy / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message=Test"]):
        call(*git, *command, cwd=copy)
    return copy


@pytest.fixture(scope="session")
def wheel(public, repository):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", public, repository)
    [built] = public.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def install(public, repository, wheel):
    def install(version, origin, extras=(), also=()):
        python = public / f"python-{version}"
        if not python.exists():
            original = ROOT / ".tools" / python.name
            assert original.exists(), "run tools/install-python"
            shutil.copytree(original, python, symlinks=True)
        folder = public / f"{version}-{origin}"
        url = wheel.as_uri() if origin == "wheel" else f"git+{repository.as_uri()}"
        wanted = f"mapfold[{','.join(extras)}] @ {url}" if extras else url
        call(python / "bin/python", "-m", "venv", "--without-pip", folder)
        # Were a dependency to lack a wheel, a user would need a compiler.
        pip = [python / "bin/python", "-m", "pip", "--python", folder / "bin/python"]
        call(*pip, "install", "--no-compile", "--only-binary=:all:", wanted, *also)
        return folder

    return install


@pytest.fixture(scope="session", params=[(OLDEST, "git"), (NEWEST, "wheel")], ids="-".join)
def base_install(request, install):
    return install(*request.param)


@pytest.fixture(scope="session", params=[(OLDEST, "wheel"), (NEWEST, "git")], ids="-".join)
def full_install(request, install):
    """With the storage extras and Jupyter's kernel. The oldest Python gets the lowest versions allowed."""
    version, origin = request.param
    extras = PROJECT["optional-dependencies"]
    needs = PROJECT["dependencies"] + [need for extra in STORAGE_EXTRAS for need in extras[extra]]
    lowest = [need.replace(">=", "==") for need in needs] if version == OLDEST else []
    return install(version, origin, STORAGE_EXTRAS, ["ipykernel", *lowest])


@pytest.fixture
def user(public, base_install):
    return User(base_install, Path(tempfile.mkdtemp(dir=public)))


@pytest.fixture
def equipped_user(public, full_install):
    return User(full_install, Path(tempfile.mkdtemp(dir=public)))
