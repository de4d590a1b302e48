"""Kill `rlvr train` at seeded random moments, and count the runs that still end byte-identical.

python benchmarks/kills.py [--kills 50]
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal

from harness import scratch_folder, serving

FILES = r"/runs/|/artifacts/"


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    from rlvr.flows.tracking.mlflow_runs import connect
    from support.kills import STATEFUL, Moment, results, rlvr
    from support.tiny import save_tiny_model
    from support.workspaces import command, tiny_workspace

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, rng = parser.parse_args().kills, random.Random(0)
    with scratch_folder() as folder, serving(folder):
        prepared = tiny_workspace(folder / "prepared", save_tiny_model(folder / "model"), STATEFUL)
        command(prepared, "rlvr", "prepare")
        connect(prepared / ".rlvr")
        unbroken = shutil.copytree(prepared, folder / "unbroken")
        operations = multiprocessing.RawValue("i")
        assert rlvr(unbroken, "train", kill_at=Moment(FILES, 0), touched=operations) == 0
        kills = identical = 0
        while kills < wanted:
            workspace = shutil.copytree(prepared, folder / "killed")
            # Half die at a file operation, half up to 0.3 s after one.
            operation, delay = rng.randint(1, operations.value), max(0.0, rng.uniform(-0.3, 0.3))
            if rlvr(workspace, "train", kill_at=Moment(FILES, operation, delay)) == -signal.SIGKILL:
                kills += 1
                finished = rlvr(workspace, "train") == 0
                identical += finished and results(workspace) == results(unbroken)
            shutil.rmtree(workspace)
    print(f"{identical} of {kills} killed runs finished byte-identical to the unbroken one")


if __name__ == "__main__":
    main()
