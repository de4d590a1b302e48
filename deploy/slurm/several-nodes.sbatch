#!/bin/bash
# `rlvr run ARGUMENTS` on a Ray cluster that lasts as long as the job. In params.yaml, set
# cluster.address to auto and cluster.workers to the number of GPUs on all nodes. Then, from the
# workspace, with rlvr's environment active:
#
#   rlvr run prepare                    # fetches the model and the data: the job is offline
#   sbatch several-nodes.sbatch [ARGUMENTS]
#
# docs/clusters.md has the rest.
#SBATCH --job-name=rlvr
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --output=rlvr-%j.log
#SBATCH --open-mode=append
set -euo pipefail

restarts=${SLURM_RESTART_COUNT:-0} others=$((SLURM_JOB_NUM_NODES - 1))
echo "job $SLURM_JOB_ID on $SLURM_JOB_NODELIST, after $restarts restarts"
if ((others < 1)) || ! grep -Eq '^[^#]*address: *.?auto' params.yaml; then
    echo "error: this script needs two nodes or more, and cluster.address: auto in params.yaml" >&2
    exit 1
fi

# SLURM requeues a pre-empted job, but not one that reaches its time limit. A run that fails is
# left failed, and the count ends one that hangs.
requeue() {
    if ((restarts < ${MAX_RESTARTS:-20})); then
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "not requeued after $restarts restarts: submit it again to go on"
    fi
    exit 1
}
# The last started is the first stopped. `ray stop` would also end the Ray of your other jobs.
stop() {
    echo "ending with status $?, and stopping Ray: srun will report its step as cancelled"
    trap '' TERM USR1
    for pid in $(jobs -pr | tac); do { kill "$pid" && wait "$pid"; } || true; done
    rm -rf "$scratch"
}
scratch=$(mktemp -d)
trap stop EXIT
trap requeue USR1
trap 'exit 143' TERM
# Pre-emption with a grace time stops Ray on the other nodes first, which makes the run fail.
trap '[[ $(scontrol show job "$SLURM_JOB_ID") != *PreemptTime=[0-9]* ]] || requeue' ERR

export HF_HUB_OFFLINE=${HF_HUB_OFFLINE:-1} PYTHONUNBUFFERED=1
# Prefect keeps SQLite in WAL mode, which is not safe on storage that several machines use.
export PREFECT_HOME=$scratch
# A killed DVC leaves its process id here, and on this node that may be another process's.
if ((restarts > 0)); then rm -f .dvc/tmp/rwlock; fi

# This node's address as another node sees it: its own name often resolves to loopback.
elsewhere=(srun --exclude="$SLURMD_NODENAME" --ntasks-per-node=1 --cpu-bind=none)
head=${HEAD_ADDRESS:-$("${elsewhere[@]}" --nodes=1 --ntasks=1 printenv SLURM_LAUNCH_NODE_IPADDR)}
port=$((20000 + SLURM_JOB_ID % 10000))
# Without a token, whoever reaches Ray's ports can run code as you.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=$head:$port RAY_USAGE_STATS_ENABLED=0
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 # or Ray lingers until SLURM kills it
# A worker takes one of Ray's CPUs, so this allows one for each GPU, or else one on each node.
node=(--block --num-cpus="${SLURM_GPUS_ON_NODE:-1}")

await_nodes() {
    timeout --foreground 300 python3 -c '
import ray, sys, time
ray.init(logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)' "$1" && return
    echo "error: Ray did not start on $1 nodes. Its logs are in /tmp/ray-$SLURM_JOB_ID on each" >&2
    return 1
}

# `ray start` without the API server, which asks clouds' metadata services where it is even with
# the dashboard and usage reports off. No option leaves it out.
python3 -c '
from ray._private.node import Node
from ray.scripts.scripts import main
assert Node.start_api_server
Node.start_api_server = lambda *_, **__: None
main()' start --head --node-ip-address="$head" --port="$port" --include-dashboard=false \
    --temp-dir="/tmp/ray-$SLURM_JOB_ID" "${node[@]}" >/dev/null &
await_nodes 1
"${elsewhere[@]}" --nodes="$others" --ntasks="$others" \
    ray start --address="$RAY_ADDRESS" "${node[@]}" >/dev/null &
await_nodes "$SLURM_JOB_NUM_NODES"

# In the background, because bash runs no trap while it waits for a command in the foreground.
rlvr run "$@" &
wait $!
