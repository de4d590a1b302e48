"""The story of docs/reward-hack.md: a reward is gamed, found out and mended. Prints all it runs.

python benchmarks/reward_hack.py MAWPS.jsonl SVAMP.jsonl WORKSPACE
"""

import argparse
import re
import shlex
import shutil
from pathlib import Path

import harness  # noqa: F401

from support.workspaces import command, configure

GAMEABLE = '''import re

def numbers_used(response, row):
    """Pay for working with the problem's own numbers."""
    given = re.findall(r"\\d+", row["prompt"])
    return sum(number in given for number in re.findall(r"\\d+", response))
'''
MENDED = '''import re

def numbers_used(response, row):
    """Each number counts once, and two are enough."""
    given = re.findall(r"\\d+", row["prompt"])
    return min(2, len(set(given) & set(re.findall(r"\\d+", response))))
'''


def show(workspace: Path, line: str) -> str:
    output: str = command(workspace, *shlex.split(line), COLUMNS="100").stdout
    print(f"$ {line}\n{output}", flush=True)
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("mawps", "svamp", "workspace"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    workspace = options.workspace
    command(Path.cwd(), "rlvr", "init", workspace, "--recipe", "word-problems")
    shutil.copyfile(options.mawps, workspace / "mawps.jsonl")
    shutil.copyfile(options.svamp, workspace / "svamp.jsonl")
    (workspace / "grounded.py").write_text(GAMEABLE)
    reward = {"grounded": {"function": "grounded.py:numbers_used", "weight": 0.4}}
    configure(workspace, {"verify.rewards": reward, "train.iterations": 14})
    show(workspace, "rlvr run")
    (workspace / "mended.py").write_text(MENDED)
    found = show(workspace, "rlvr rescore verify.rewards.grounded.function=mended.py:numbers_used")
    (offer,) = re.findall(r"rlvr branch .*", found)
    for line in (f"{offer} train.iterations=40", "rlvr run", "rlvr runs"):
        show(workspace, line)


if __name__ == "__main__":
    main()
