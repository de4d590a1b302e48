"""TRL's GRPOTrainer on a workspace's model, prompts, verifier and batch."""

import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from rlvr.flows.run.resources import Run
from rlvr.flows.run.spec import Spec
from rlvr.stages.rollout.order import problem_indices


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())

    on_step_end = on_train_begin


def run(workspace: Path, iterations: int, micro_batch: int) -> dict[str, list[float]]:
    clock = Clock()
    with Run(Spec(workspace)) as ours:
        model = str(ours.spec.base_model)
        tokenizer = AutoTokenizer.from_pretrained(model)
        GRPOTrainer(
            model,
            _reward(ours, tokenizer.eos_token_id),
            args=_config(ours.spec, iterations, micro_batch),
            train_dataset=_prompts(ours.spec, tokenizer, iterations),
            callbacks=[clock],
        ).train()
    return {"iteration": [end - start for start, end in pairwise(clock.ends)]}


def _prompts(spec: Spec, tokenizer: Any, iterations: int) -> Dataset:
    """As text, so that the template, the examples and the prefill are rlvr's, token for token."""
    count = iterations * spec.params.rollout.prompts
    rows = []
    for problem in spec.train_problems.at(problem_indices(len(spec.train_problems), count, 0, 0)):
        text = tokenizer.decode(problem.prompt_ids)
        assert tokenizer(text)["input_ids"] == list(problem.prompt_ids), text
        rows.append({"prompt": text, "id": problem.id})
    return Dataset.from_list(rows)


def _reward(ours: Run, stop: int) -> Callable[..., list[float]]:
    def reward(completions: list[str], completion_ids: Any, id: list[str], **_: Any) -> list[float]:
        problems = ours.spec.train_problems.with_ids(id)
        verdicts = ours.verifier.grade(list(zip(problems, completions, strict=True)))
        if ours.spec.params.advantage.function:
            return [float(n % 2) for n in range(len(completions))]
        pairs = zip(verdicts, completion_ids, strict=True)
        return [float(verdict.correct and ids[-1] == stop) for verdict, ids in pairs]

    return reward


def _config(spec: Spec, iterations: int, micro_batch: int) -> GRPOConfig:
    rollout = spec.params.rollout
    return GRPOConfig(
        output_dir=str(spec.root / "trl"),
        model_init_kwargs={"dtype": torch.float32},
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=rollout.prompts * rollout.group_size // micro_batch,
        num_generations=rollout.group_size,
        max_completion_length=rollout.max_tokens,
        max_steps=iterations,
        learning_rate=spec.params.update.learning_rate,
        lr_scheduler_type="constant",
        loss_type="grpo",
        beta=0.0,
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
    )
