"""Every python and console block in the docs runs, page by page, in a folder that has the examples."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")])
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]


def blocks(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.S | re.M)


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=[str(page.relative_to(ROOT)) for page in pages])


@named([page for page in PAGES if blocks(page)])
def test_code_blocks_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = ["import subprocess as _subprocess"]
    for language, text in blocks(page):
        if language == "console":
            commands = re.findall(r"^\$ ((?:.*\\\n)*.*)", text, re.M)
            assert commands
            script += [f"_subprocess.run(['bash', '-c', {command!r}], check=True)" for command in commands]
        elif name := re.match(r"# (\S+\.py)\n", text):
            (tmp_path / name[1]).write_text(text)
        else:
            script.append(text)
    (tmp_path / "_page.py").write_text("\n".join(script))
    environment = os.environ | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    }
    done = subprocess.run(
        [sys.executable, "_page.py"],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@named(PAGES)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
