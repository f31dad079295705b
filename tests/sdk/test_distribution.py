"""The SDK's own distribution is complete, and needs nothing of the server's."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]

PROGRAM = """
import sys
sys.path.insert(0, sys.argv[1])
sys.modules.update(dict.fromkeys(["duckdb", "pyarrow", "grpc", "flask", "opentelemetry", "genai_prices"]))
import spanreel.sdk
with spanreel.sdk.ReplayClient(sys.argv[2]).trace() as trace:
    trace.span("work").end()
assert trace.result
files = [getattr(module, "__file__", None) for name, module in sys.modules.items() if "spanreel." in name]
assert all(file.startswith(sys.argv[1]) for file in files if file and "editable" not in file), files
"""


def test_the_sdk_wheel_records_without_the_servers_packages(tmp_path, collector):
    for folder in ("model", "proto", "sdk", "packaging"):
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", "build")
        )
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", "packaging/sdk"]
    subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    subprocess.run(
        [sys.executable, "-c", PROGRAM, tmp_path / "site", collector.url], check=True, cwd=tmp_path
    )
    assert set(collector.spans()) == {"agent.run", "work"}


def test_its_version_and_requirements_follow_the_full_package():
    full, sdk = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "packaging/sdk")
    )
    assert (sdk["version"], sdk["requires-python"]) == (full["version"], full["requires-python"])
    assert set(sdk["dependencies"]) <= set(full["dependencies"])
