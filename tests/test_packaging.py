"""The wheel holds the whole tree, and works away from it."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = [link.name for link in (ROOT / ".typing/spanreel").iterdir()]


def test_the_wheel_holds_every_file_and_runs_the_demo(tmp_path, spawn):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    tree = {f"spanreel/{path.relative_to(source).as_posix()}" for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("spanreel/")} == tree
        wheel.extractall(tmp_path / "site")

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = [sys.executable, "-c", "import spanreel.webui.app as app; print(app.__file__)"]
    assert subprocess.check_output(where, text=True, **away).startswith(str(tmp_path / "site"))
    page = spawn(command="demo", **away).http.get("/replay")
    assert (page.status_code, "B-204" in page.text) == (200, True)


def test_the_constraints_name_no_index():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert all("==" in line and "://" not in line for line in lines)
