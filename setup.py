"""Builds the kernels: one plain shared library for each instruction set, linked against neither Python nor torch."""

import platform
from pathlib import Path

from setuptools import Extension, find_packages, setup

SOURCES = Path("hetnet/ops/csrc")
# The math flags let loops be vectorized. Unlike -ffast-math, they keep NaN and infinity.
FLAGS = ["-std=c++17", "-O2", "-g0", "-fvisibility=hidden", "-ftree-vectorize", "-fopenmp-simd", "-ffp-contract=fast"]
FLAGS += ["-fno-math-errno", "-fno-trapping-math"]
BUILDS = {"baseline": []}
if platform.machine() == "x86_64":
    BUILDS["avx2"] = ["-mavx2", "-mfma"]
    BUILDS["avx512"] = ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"]

if __name__ == "__main__":
    extensions = [
        Extension(
            f"hetnet.ops._{name}",
            [str(SOURCES / f"{name}.cpp")],
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            extra_compile_args=FLAGS + flags,
            optional=True,  # with no compiler, the package trains in plain torch
            py_limited_api=True,
        )
        for name, flags in BUILDS.items()
    ]
    setup(
        packages=[*find_packages(include=["hetnet*"]), *find_packages("envs"), "hetnet.presets"],
        ext_modules=extensions,
        options={"build_ext": {"parallel": True}, "bdist_wheel": {"py_limited_api": "cp311"}},
    )
