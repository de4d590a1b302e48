"""The benchmark's figures, in words."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

PARTS = ("sample", "update", "verify", "checkpoints")


class Result(NamedTuple):
    """One run of one side."""

    figures: dict[str, list[float]]
    peak: int

    @property
    def seconds(self) -> float:
        return fmean(self.figures["iteration"])

    def per_iteration(self, name: str) -> float:
        return sum(self.figures.get(name, [])) / len(self.figures["iteration"])

    def profile(self) -> dict[str, float]:
        parts = {name: self.per_iteration(name) for name in PARTS}
        return parts | {"orchestration": self.seconds - sum(parts.values())}

    def __str__(self) -> str:
        each = " ".join(f"{seconds:.1f}" for seconds in self.figures["iteration"])
        return f"{self.seconds:.2f} s an iteration, peak {self.peak / 1e9:.2f} GB ({each})"


def report(results: dict[str, list[Result]]) -> None:
    """Ratios are between the runs of one round, since the machine's speed drifts."""
    ours = results.get("rlvr", [])
    for side, runs in results.items():
        seconds, peak = _spread([run.seconds for run in runs], " s"), max(r.peak for r in runs)
        print(f"{side}: {seconds} an iteration, peak {peak / 1e9:.2f} GB")
        if side != "trl":
            parts = (f"{name} {_part(runs, name):.2f} s" for name in runs[0].profile())
            print(f"{side}'s profile:", ", ".join(parts))
        if side != "rlvr" and ours:
            ratios = [their.seconds / our.seconds for their, our in zip(runs, ours, strict=True)]
            print(f"rlvr's pace against {side}: {_spread(ratios, 'x')}")
    if ours and "trl" in results:
        theirs = median(run.seconds for run in results["trl"])
        share, saving = (_part(ours, name) / theirs for name in ("orchestration", "checkpoints"))
        print(
            f"orchestration is {share:.1%} of TRL's iteration, and {share + saving:.1%} with the "
            "checkpoints, of which TRL writes none"
        )


def report_limit(runs: Sequence[Result], peak_flops: float, bandwidth: float) -> None:
    flops, read = (median(run.per_iteration(name) for run in runs) for name in ("flops", "bytes"))
    limit = flops / peak_flops + read / bandwidth
    print(
        f"the machine's limit: {limit:.2f} s an iteration, for {flops / 1e9:.0f} GFLOP at "
        f"{peak_flops / 1e9:.0f} a second and {read / 1e9:.1f} GB of weights at "
        f"{bandwidth / 1e9:.1f} a second; rlvr reaches "
        f"{limit / median(run.seconds for run in runs):.0%} of that pace"
    )


def _part(runs: Sequence[Result], name: str) -> float:
    return median(run.profile()[name] for run in runs)


def _spread(values: Sequence[float], unit: str) -> str:
    return f"{median(values):.2f}{unit} ({min(values):.2f} to {max(values):.2f})"
