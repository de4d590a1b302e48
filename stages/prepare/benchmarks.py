"""Short names for public data sets on the hub."""

from pathlib import Path

from rlvr.stages.params.data import SourceParams

BENCHMARKS: dict[str, dict[str, str | float]] = {
    "aime24": {"path": "hf:HuggingFaceH4/aime_2024"},
    "aime25": {"path": "hf:math-ai/aime25"},
    "amc23": {"path": "hf:math-ai/amc23"},
    "dapo17k": {"path": "hf:open-r1/DAPO-Math-17k-Processed", "config": "all"},
    "gsm8k": {"path": "hf:openai/gsm8k", "config": "main"},
    "humaneval": {"path": "hf:openai/openai_humaneval"},
    "math": {"path": "hf:DigitalLearningGmbH/MATH-lighteval", "config": "default"},
    "math500": {"path": "hf:HuggingFaceH4/MATH-500"},
    "mbpp": {"path": "hf:google-research-datasets/mbpp", "config": "full"},
    "minerva": {"path": "hf:math-ai/minervamath", "tolerance": 0.05},  # Its golds are rounded.
    "olympiadbench": {"path": "hf:Hothan/OlympiadBench", "config": "OE_TO_maths_en_COMP"},
}
"""No row names a split: the same name gives `train` for training and `test` for evaluation."""


def resolve_benchmark(source: SourceParams, root: Path) -> SourceParams:
    """The hub source that a short name stands for. The source's own keys win over the table's.

    A file or folder of that name in `root` comes first, as it does for a model.
    """
    if source.path not in BENCHMARKS or (root / source.path).exists():
        return source
    own = source.model_dump(exclude={"path"}, exclude_none=True)
    return SourceParams.model_validate(BENCHMARKS[source.path] | own)
