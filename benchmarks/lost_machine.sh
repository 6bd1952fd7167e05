#!/usr/bin/env bash
# Two torchrun nodes in two network namespaces. One is killed and started again, and the job must recover.
# Needs root and iproute2:  PYTHON=.venv/bin/python benchmarks/lost_machine.sh [train flags]
set -euo pipefail
python=${PYTHON:-python}
scratch=$(mktemp -d)
spaces=("hetnet$$a" "hetnet$$b")

end_namespace() { ip netns pids "$1" | xargs -r kill -KILL; }
cleanup() {
  for space in "${spaces[@]}"; do end_namespace "$space" || true; ip netns delete "$space" || true; done
  rm -rf "$scratch"
}
trap cleanup EXIT

for space in "${spaces[@]}"; do ip netns add "$space"; done
ip link add link0 netns "${spaces[0]}" type veth peer name link0 netns "${spaces[1]}"
for index in 0 1; do
  ip -n "${spaces[index]}" address add "10.77.0.$((index + 1))/24" dev link0
  ip -n "${spaces[index]}" link set link0 up
  ip -n "${spaces[index]}" link set lo up
done

export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
flags=("$@")
node() {
  GLOO_SOCKET_IFNAME=link0 timeout 400 ip netns exec "${spaces[$1]}" "$python" -m torch.distributed.run \
    --nnodes 2 --max-restarts 3 --local-addr "10.77.0.$(($1 + 1))" --rdzv-backend c10d --rdzv-id lost \
    --rdzv-endpoint 10.77.0.1:29500 --rdzv-conf "is_host=$((1 - $1)),last_call_timeout=1" \
    -m hetnet.train --nprocesses 2 --run_dir "$scratch/run" --resume auto --save_every 2 "${flags[@]}"
}

node 0 & first=$!
node 1 &
until [ "$(cat "$scratch/run/metrics.jsonl" 2>/dev/null | wc -l)" -ge 3 ]; do kill -0 $first; sleep 0.2; done
echo "--- killing the second machine"
end_namespace "${spaces[1]}"
node 1
wait $first
"$python" - "$scratch/run" <<'PYTHON'
import pathlib, sys
from hetnet.storage.folder import read_metrics
lines = read_metrics(pathlib.Path(sys.argv[1]))
assert [line["epoch"] for line in lines] == list(range(1, len(lines) + 1))
print(f"recovered: {len(lines)} epochs with no gap, {len(lines[-1]['cpu_peak_mb'])} workers")
PYTHON
