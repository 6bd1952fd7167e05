#!/usr/bin/env bash
# The kernels' tests under the address and undefined-behaviour sanitizers, on each build that this CPU can run.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

for build in $("$python" -c "from hetnet.ops.library import builds; print(*builds())"); do
    read -ra flags < <("$python" -c "import setup; print(*setup.FLAGS, *setup.BUILDS['$build'])")
    g++ "${flags[@]}" -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -shared -fPIC \
        "hetnet/ops/csrc/$build.cpp" -o "$scratch/$build.so"
    echo "$build:"
    # Python itself is not instrumented, so the runtimes are loaded first, and what it never frees is not reported.
    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
        HETNET_KERNELS="$scratch/$build.so" "$python" -m pytest -q --capture=sys tests/ops tests/compiler
done
