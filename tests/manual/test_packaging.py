import shutil
import zipfile
from pathlib import Path

from processes import ROOT, TINY, flags, run


def test_a_wheel_built_with_no_compiler_holds_the_rest_and_trains_a_preset_from_another_folder(tmp_path):
    for name in ("hetnet", "envs", "configs"):
        shutil.copytree(ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, "source")
    homes = {"hetnet": "hetnet", "envs/hetnet_envs": "hetnet_envs", "configs": "hetnet/presets"}
    expected = {
        f"{home}/{path.relative_to(Path('source', folder))}"
        for folder, home in homes.items()
        for path in Path("source", folder).rglob("*")
        if path.is_file()
    }
    built = run(
        "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "source", env={"CC": "no-cc", "CXX": "no-cc"}
    )
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
        wheel.extractall("site")
    script = "import sys, hetnet.presets, hetnet.__main__ as cli; print(hetnet.presets.__file__); cli.main()"
    words = flags(**TINY, config="pcp", total_steps=32)
    result = run("-c", script, "train", *words, env={"PYTHONPATH": str(tmp_path / "site")})
    assert result.returncode == 0 and result.stdout.startswith(str(tmp_path / "site")), result.stderr
    assert result.stdout.count("Kernels: none were built") == 1
