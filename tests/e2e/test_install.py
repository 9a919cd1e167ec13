"""The built package, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.lab
def test_a_wheel_runs_the_example_outside_the_checkout(tmp_path):
    def run(*command, cwd=tmp_path):
        env = os.environ | {"KUNTUR_HOME": str(tmp_path / "home")}
        result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    venv.create(tmp_path / "env")
    python, kuntur = tmp_path / "env/bin/python", tmp_path / "env/bin/kuntur"
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel)
    # Borrow the dependencies. A plain path does not bring in the editable Kuntur that is beside them.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import kuntur; print(kuntur.__file__)").startswith(str(packages))

    example = shutil.copytree(ROOT / "examples/sweep", tmp_path / "sweep")
    try:
        run(kuntur, "run", "sweep.sub", cwd=example)
    finally:
        run(kuntur, "down")
    results = [path for path in (example / "results").iterdir() if not path.name.startswith(".")]
    assert len(results) >= 12 and all(path.stat().st_size for path in results)
