# `stamp` digests settings, software and the user's files into stamps.json. Every other stage reruns
# when its stamp, its params or its inputs change. docs/architecture.md has the picture.
stages:
  stamp:
    cmd: rlvr stamp
    always_changed: true
    outs:
      - stamps.json: {cache: false, persist: true}

  prepare:
    cmd: rlvr prepare
    params:
      - data
      - verify.verifier
      - verify.timeout
      - verify.sandbox
      - stamps.json: [prepare]
    outs: [artifacts/problems]

  # The next three make the pilot: iteration 1, which no algorithm or optimizer setting changes.
  rollout:
    cmd: rlvr rollout
    deps: [artifacts/problems/train.parquet]
    params:
      - seed
      - model.precision
      - rollout
      - stamps.json: [rollout]
    outs: [artifacts/pilot/rollouts.parquet]

  verify:
    cmd: rlvr verify
    deps: [artifacts/problems/train.parquet, artifacts/pilot/rollouts.parquet]
    params:
      - verify
      - stamps.json: [verify]
    outs: [artifacts/pilot/rewards.parquet, artifacts/pilot/audit.json]

  advantage:
    cmd: rlvr advantage
    deps: [artifacts/pilot/rollouts.parquet, artifacts/pilot/rewards.parquet]
    params:
      - algorithm
      - advantage
      - stamps.json: [advantage]
    outs: [artifacts/pilot/advantages.parquet]

  evaluate_base:
    cmd: rlvr evaluate --policy base
    deps: [artifacts/problems]
    params:
      - seed
      - model.precision
      - rollout.engine
      - rollout.max_tokens
      - verify
      - evaluate
      - stamps.json: [evaluate]
    outs: [artifacts/evaluation/base]

  train:
    cmd: rlvr train
    deps:
      - artifacts/problems
      - artifacts/pilot/rollouts.parquet
      - artifacts/pilot/rewards.parquet
      - artifacts/pilot/advantages.parquet
    params:
      - seed
      - algorithm
      - model.precision
      - model.lora
      - rollout
      - verify
      - advantage
      - update
      - train.iterations
      - train.publish_checkpoint
      - evaluate
      - stamps.json: [train]
    outs:
      - artifacts/rollouts
      - artifacts/rewards
      - artifacts/advantages
      - artifacts/summaries
      - artifacts/curves.csv
      - artifacts/evaluation/during
      - artifacts/policy
      - artifacts/checkpoint
      - artifacts/snapshots

  evaluate:
    cmd: rlvr evaluate
    deps: [artifacts/problems, artifacts/policy, artifacts/evaluation/base]
    params:
      - seed
      - model.precision
      - rollout.engine
      - rollout.max_tokens
      - verify
      - evaluate
      - stamps.json: [evaluate]
    outs: [artifacts/evaluation/trained]
    metrics:
      - metrics.json: {cache: false}

  report:
    cmd: rlvr report
    deps:
      - artifacts/problems
      - artifacts/pilot/audit.json
      - artifacts/rollouts
      - artifacts/rewards
      - artifacts/advantages
      - artifacts/summaries
      - artifacts/checkpoint/run.json
      - artifacts/evaluation/base
      - artifacts/evaluation/during
      - artifacts/evaluation/trained
    params:
      - stamps.json: [report]
    outs: [artifacts/report]

plots:
  - accuracy: {x: iteration, y: {artifacts/curves.csv: [accuracy, reward]}}
  - shares: {x: iteration, y: {artifacts/curves.csv: [signal, truncated]}}
  - length: {x: iteration, y: {artifacts/curves.csv: length}}
  - entropy: {x: iteration, y: {artifacts/curves.csv: entropy}}
