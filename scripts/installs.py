"""Installs lmjax into clean environments outside the checkout, and runs the main job in each.

    python scripts/installs.py [wheel] [git] [lowest]

wheel: a wheel that pip builds. git: the last commit, by `pip install git+file://`. lowest: the wheel, with
the lowest version of each dependency that pyproject.toml allows.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WAYS = ("wheel", "git", "lowest")


def build_wheel(pip: list[str], folder: Path) -> str:
    """Builds the wheel, checks that it has the files that are not modules, and returns its path."""
    subprocess.run([*pip, "wheel", "-q", "--no-deps", "--wheel-dir", str(folder), str(ROOT)], check=True)
    (wheel,) = folder.glob("lmjax-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        missing = {"lmjax/py.typed", "lmjax/configs/fast_tiny.py", "lmjax/probes/attention_page.html"} - set(
            archive.namelist()
        )
    if missing:
        sys.exit(f"The wheel lacks {', '.join(sorted(missing))}.")
    return str(wheel)


def lowest_versions() -> list[str]:
    """Returns each dependency pinned to the lowest version that pyproject.toml allows."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in declared]


def check(way: str, python: str, folder: Path) -> None:
    """Installs lmjax in one of the `WAYS` into a new environment in `folder`, and runs scripts/smoke.py there."""
    subprocess.run([python, "-m", "venv", folder / "env"], check=True)
    env_python = str(folder / "env" / "bin" / "python")
    pip = [env_python, "-m", "pip", "--disable-pip-version-check"]
    requirements = [f"git+{ROOT.as_uri()}" if way == "git" else build_wheel(pip, folder)]
    if way == "lowest":
        requirements += lowest_versions()
    subprocess.run([*pip, "install", "-q", *requirements], check=True)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"LMJAX_CACHE": str(folder / "cache"), "JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
    subprocess.run([env_python, ROOT / "scripts" / "smoke.py"], cwd=folder, env=env, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ways", nargs="*", default=WAYS)
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the new environments")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave each environment in FOLDER/WAY/env")
    arguments = parser.parse_args()
    if unknown := set(arguments.ways) - set(WAYS):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(WAYS)}")
    for way in arguments.ways:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(arguments.keep or scratch, way).resolve()
            folder.mkdir(parents=True)
            check(way, arguments.python, folder)
        print(f"The install '{way}' works.")


if __name__ == "__main__":
    main()
