#!/bin/bash
# Train a tiny model with one CPU worker on each of two Ray nodes. The nodes are network namespaces
# with no route out, whose host name resolves to loopback: left alone, gloo would listen there.
# As root, with iproute2 and rlvr's environment active. It exits with the run's status.
set -euo pipefail

tests=$(realpath "$(dirname "$0")/../tests") folder=$(mktemp -d) space=rlvr-$$
clean_up() {
    for n in 1 2; do
        ip netns pids "$space-$n" | xargs -r kill -KILL || true
        ip netns delete "$space-$n" || true
    done
    rm -rf "$folder"
}
trap clean_up EXIT
on() { ip netns exec "$space-$1" unshare --uts sh -c 'hostname localhost && exec "$@"' - "${@:2}"; }

for n in 1 2; do ip netns add "$space-$n"; done
ip -n "$space-1" link add wire1 type veth peer name wire2 netns "$space-2"
for n in 1 2; do
    ip -n "$space-$n" address add "10.0.0.$n/24" dev "wire$n"
    for link in lo "wire$n"; do ip -n "$space-$n" link set "$link" up; done
done

cd "$folder"
PYTHONPATH=$tests${PYTHONPATH:+:$PYTHONPATH} python3 -c '
from pathlib import Path
from support.tiny import save_tiny_model
from support.workspaces import tiny_workspace
settings = {"cluster.workers": 2, "cluster.address": "10.0.0.1:6379"}
tiny_workspace(Path("workspace").resolve(), save_tiny_model(Path("model")), settings)'

export RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=disabled RAY_TMPDIR=$folder
node=(--num-cpus=1 --object-store-memory=200000000)
on 1 ray start --head --node-ip-address=10.0.0.1 --include-dashboard=false "${node[@]}" >/dev/null
on 2 ray start --address=10.0.0.1:6379 "${node[@]}" >/dev/null
on 1 env --chdir=workspace rlvr run train
