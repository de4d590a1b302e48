#!/bin/bash
# `rlvr run ARGUMENTS` on one node. From a workspace, with rlvr's environment active:
#
#   rlvr run prepare                    # fetches the model and the data: the job is offline
#   sbatch one-node.sbatch [ARGUMENTS]  # for 8 GPUs: sbatch --gpus-per-node=8, cluster.workers: 8
#
# docs/clusters.md has the rest.
#SBATCH --job-name=rlvr
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --output=rlvr-%j.log
#SBATCH --open-mode=append
set -euo pipefail

restarts=${SLURM_RESTART_COUNT:-0}
echo "job $SLURM_JOB_ID on $SLURM_JOB_NODELIST, after $restarts restarts"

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
stop() {
    trap '' TERM USR1
    for pid in $(jobs -pr); do kill "$pid" || true; done
    wait
    rm -rf "$scratch"
}
scratch=$(mktemp -d)
trap stop EXIT
trap requeue USR1
trap 'exit 143' TERM

export HF_HUB_OFFLINE=${HF_HUB_OFFLINE:-1} PYTHONUNBUFFERED=1
# Prefect keeps SQLite in WAL mode, which is not safe on storage that several machines use.
export PREFECT_HOME=$scratch
# A killed DVC leaves its process id here, and on this node that may be another process's.
if ((restarts > 0)); then rm -f .dvc/tmp/rwlock; fi

# In the background, because bash runs no trap while it waits for a command in the foreground.
rlvr run "$@" &
wait $!
