import ctypes
import subprocess
import sys

import pytest
import torch

from hetnet.layers import precision
from hetnet.ops import library
from processes import ROOT, finish, launch

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("has_instructions", "speed_up", "earlier", "expected"),
    [
        (True, 2.0, None, "bf16"),
        (True, 0.75, None, "fp32"),
        (False, 2.0, None, "fp32"),
        (True, 0.75, "bf16", "bf16"),
        (True, 2.0, "fp32", "fp32"),
        (False, 2.0, "bf16", "fp32"),
    ],
)
def test_auto_takes_the_faster_precision_and_a_resumed_run_keeps_its_own(
    has_instructions, speed_up, earlier, expected, monkeypatch
):
    monkeypatch.setattr(precision, "has_fast_bfloat16", lambda device: has_instructions)
    monkeypatch.setattr(precision, "_speed_up_of_bfloat16", lambda: speed_up)
    assert precision.chosen_precision("auto", CPU, earlier) == expected
    assert precision.chosen_precision("bf16", CPU, "fp32") == "bf16"


def test_the_timing_is_float32s_time_over_bfloat16s(monkeypatch):
    clock, dense = [0.0], precision.ops.dense

    def timed(*tensors, bfloat16):
        clock[0] += 1 if bfloat16 else 3
        return dense(*tensors, bfloat16=bfloat16)

    monkeypatch.setattr(precision.ops, "dense", timed)
    monkeypatch.setattr(precision.time, "thread_time", lambda: clock[0])
    with torch.no_grad():
        assert precision._speed_up_of_bfloat16.__wrapped__() == 3


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in library.builds(), reason="builds on the avx2 kernels")
def test_the_code_around_amx_passes_the_kernels_tests_with_its_instructions_emulated(tmp_path):
    show_flags = [sys.executable, "-c", "import setup; print(*setup.FLAGS, *setup.BUILDS['avx2'])"]
    flags, built = subprocess.check_output(show_flags, cwd=ROOT, text=True).split(), tmp_path / "amx.so"
    source = ROOT / "hetnet/ops/csrc/avx2.cpp"
    subprocess.run(["g++", *flags, "-DEMULATE_AMX", "-shared", "-fPIC", source, "-o", built], check=True)
    assert ctypes.CDLL(built).hetnet_has_matrix_tiles()  # so its check of one product has passed
    words = "-m", "pytest", ROOT / "tests/ops/test_kernels.py", "-k", "bfloat16 or cells"
    result = finish(launch(*words, env={library.CHOICE: str(built)}))
    assert result.returncode == 0, result.stdout
