"""The base model and the problems -> the group size that the gradient's noise calls for."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from rlvr.flows.run.spec import Spec
from rlvr.flows.services.definition import stage_flow
from rlvr.flows.tracking.mlflow_runs import connect, first_line
from rlvr.flows.tracking.terminal import say, warn
from rlvr.stages.advise import stage
from rlvr.stages.advise.page import advice_page
from rlvr.stages.advise.wording import figures, sentences
from rlvr.stages.artifacts.atomic import write_json, write_text
from rlvr.stages.artifacts.fingerprint import derive_seed
from rlvr.stages.errors import UserError
from rlvr.stages.rollout.stage import sample_groups
from rlvr.stages.verify.stage import fault_warnings, score_rollouts
from rlvr.stages.verify.verifier import Verifier


@stage_flow
def advise(spec: Spec, verifier: Verifier, prompts: int, group_size: int) -> None:
    """Measure the gradient's noise on so many groups, and write artifacts/advice/."""
    if not (spec.problems / "train.parquet").exists():
        raise UserError("The problems are not prepared yet. Run `dvc repro prepare` first.")
    advice = _measure(spec, verifier, prompts, group_size)
    asked = {"prompts": prompts, "group_size": group_size}
    bias = {"group_size": advice.bias_group_size, "points": list(map(asdict, advice.bias))}
    folder = spec.artifacts / "advice"
    write_json(folder / "advice.json", {**asked, **figures(advice), "bias": bias})
    write_text(folder / "index.html", advice_page(advice, spec.params))
    for line in sentences(advice, spec.params):
        say(line)
    say(f"plots: {(folder / 'index.html').relative_to(spec.root)}")
    try:
        _track(spec, asked, figures(advice), folder)
    except Exception as error:
        warn(f"MLflow did not record this advice ({first_line(error)}).")


def _measure(spec: Spec, verifier: Verifier, prompts: int, group_size: int) -> stage.Advice:
    from rlvr.stages.advise.sketch import ScoreSketcher
    from rlvr.stages.episodes.stage import Environments
    from rlvr.stages.policy.lora import add_adapters
    from rlvr.stages.worker.faults import out_of_memory
    from rlvr.stages.worker.local import Worker

    params, sampling = spec.params, spec.params.rollout
    problems = stage.draw_problems(spec.train_problems, prompts, params.seed)
    say(f"sampling {prompts} groups of {group_size}")
    # A local worker, whatever the cluster. Closing it frees the engine's memory for the gradients.
    with (
        closing(Worker(params, spec.base_model)) as worker,
        Environments(params, spec.code) as environments,
    ):
        rollouts = sample_groups(
            worker,
            problems,
            group_size=group_size,
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            seed=derive_seed(params.seed, "advise", "rollout"),
            stop=sampling.stop,
            play=environments.play,
        )
    answered = [problems[group] for group in rollouts["group"]]
    rewards = score_rollouts(rollouts, answered, verifier, sampling.max_tokens)
    for message in fault_warnings(rewards):
        warn(message)
    groups = stage.usable_groups(rollouts, rewards)
    if len(groups) < prompts:
        warn(f"{prompts - len(groups)} groups are left out: too many of their samples are masked.")
    passes = sum(len(stage.responses_to_sketch(group)) for group in groups)
    say(f"taking the gradients of {passes} distinct responses")
    seed = derive_seed(params.seed, "advise", "sketch")
    policy = worker.policy
    with out_of_memory("Lower rollout.max_tokens or data.max_prompt_tokens"):
        policy.model.to(policy.device)  # compute.offload moves it away for sampling
        if params.model.lora.rank:
            add_adapters(policy, params.model.lora, params.seed)
        sketcher = ScoreSketcher(policy, sampling.temperature, worker.budget, seed)
        return stage.advise(groups, sketcher, sampling.group_size)


def _track(spec: Spec, asked: dict[str, int], metrics: dict[str, float], folder: Path) -> None:
    client, experiment = connect(spec.state)
    run_id = client.create_run(experiment, run_name="advise").info.run_id
    params, status = spec.params, "FAILED"
    settings = {
        "seed": params.seed,
        "model": spec.inputs.model,
        "model.lora.rank": params.model.lora.rank,
        "rollout.max_tokens": params.rollout.max_tokens,
        "rollout.temperature": params.rollout.temperature,
    }
    try:
        for name, setting in (settings | asked).items():
            client.log_param(run_id, name, setting)
        for name, value in metrics.items():
            client.log_metric(run_id, f"advice/{name}", value)
        client.log_artifacts(run_id, str(folder))
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)
