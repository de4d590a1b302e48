# Every setting. `dvc exp run -S key=value` changes one for a single experiment.
seed: 0                       # order and sampling; never which problems are held out
algorithm: grpo               # grpo, dr_grpo, dapo, gspo, rloo, cispo, grpo2, tic, reinforce_pp, sapo or scalerl (docs/methods.md)

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct   # a hub name or a folder
  revision: null              # a hub branch, tag or commit; the commit found is kept in stamps.json
  precision: auto             # of the arithmetic: fp32, bf16, or auto (bf16 on a GPU); weights stay fp32
  lora:                       # docs/scale.md
    rank: 0                   # above 0, train adapters of this rank and leave the weights alone
    alpha: 32                 # an adapter's output is scaled by alpha / rank

data:                         # docs/data.md
  train: builtin:addition     # a file, glob, folder, hf:NAME, builtin:NAME or file.py:function; or a mapping (with weight, limit, verifier...) or a list
  eval: {}                    # name -> source
  holdout: 32                 # with no other eval set: problems kept out of train, by content hash
  eval_limit: null            # cut each eval set to this many; results then say "n of N"
  max_prompt_tokens: 1024     # longer prompts are left out, never cut
  system_prompt: null
  examples: []                # worked examples before every problem: [{role: user, content: ...}, ...]
  prompt_template: null       # text with {prompt} where the problem goes; docs/runs.md has a trap with $ before {
  prefill: null               # text that opens the response; it is prompt, and carries no loss
  use_chat_template: true     # false sends plain text even to a chat model
  chat_options: {}            # for the chat template, such as {enable_thinking: false}

rollout:
  engine: auto                # vllm where it is installed and has a device, else torch
  prompts: 8                  # problems per iteration
  group_size: 8               # responses per problem
  max_tokens: 16              # per response; in an episode, for all turns and observations together
  temperature: 1.0
  stop: []                    # strings that end a turn; they stay in it, and it counts as finished
  environment: null           # file.py:Class with reset and step, or builtin:calculator; docs/episodes.md
  tools: []                   # file.py:function, builtin:calculator or builtin:python, in the model's own format
  max_turns: 8                # of the model, in an episode
  turn_tokens: null           # for one of them
  step_timeout: 60.0          # seconds for one reset or step; past it, the episode is masked
  max_observation_chars: 100000   # for one observation; likewise
  max_faults: 0.5             # the run stops when more than this share of a draw's episodes is masked so
  concurrency: 256            # resets and steps at once
  lag: 0                      # 1: iteration t + 1 is sampled while t trains, by the policy after t - 1; docs/lag.md
  selection: uniform          # posterior, or file.py:function; docs/selection.md
  retire_above: null          # stop choosing a problem at this pass rate; null: from the preset; false: never
  uniform_share: 0.25         # with either: this share is still drawn uniformly, and gives accuracy and the anchor
  memory: 0.5                 # the weight that a belief keeps when its problem is drawn again
  candidates: 8               # posterior: problems considered for each one chosen
  beliefs_from: null          # an earlier run's folder, whose rewards the beliefs start from

verify:                       # docs/rewards.md
  verifier: auto              # by row: math, code, choice or puzzle; builtin:arithmetic, builtin:countdown; or file.py:function
  strict: false               # an answer counts only in \boxed{}
  format_weight: 0.0          # 0.1 pays for <think>...</think>
  truncated: wrong            # a response cut off at max_tokens: wrong, grade or mask
  length_buffer: 0            # DAPO's penalty, from 0 to -1 over this many last tokens; 0 is off
  rewards: {}                 # name -> {function: "file.py:function", weight: 1.0}; also style (plain, trl or verl), conversational, options, files, concurrency, timeout, retries
  verifiers: {}               # name -> the same without a weight, for `verifier` here or in a source
  timeout: 5.0                # seconds for one math comparison or one call of your function
  sandbox:                    # for code problems (docs/code.md)
    launcher: auto            # landlock, bubblewrap, docker, podman, or unconfined
    image: docker.io/library/python:3.11-slim   # for docker and podman
    timeout: 10.0             # CPU seconds for one run; more where the reference solution is slow
    memory_mb: 1024
    float_tolerance: 0.0      # error allowed where the expected number is a float
    partial_credit: false     # true pays the share of tests passed

advantage:                    # null means "from the preset"
  function: null              # file.py:function, your own formula for one group
  batch_function: null        # file.py:function, your own formula over the whole iteration
  gdpo: false                 # standardise each part of the reward in its group, and their sum in the batch
  baseline: null              # mean or leave_one_out
  scaling: null               # std (of the group), batch (the std of the batch) or none
  drop_uniform: null          # groups whose rewards are all equal leave the normaliser
  dynamic_sampling: null      # drop groups whose scores are all equal, and draw more
  max_draws: 4                # the most draws in one iteration of dynamic sampling
  hadw:
    enabled: true
    scale: 1.3
    anchor: window            # window, kalman or fixed
    window: 10                # iterations that the window and kalman anchors look back
    eta: 10.0                 # kalman: the gain is eta times the spread of recent anchors
    min_gain: 0.05            # kalman: and at least this
    value: 0.5                # the fixed anchor

update:                       # null means "from the preset"
  learning_rate: 2.0e-5
  minibatches: 1              # optimizer steps per pass over an iteration's samples
  epochs: 1                   # such passes
  schedule: constant          # after the warm-up: constant, linear or cosine
  warmup_iterations: 0
  betas: [0.9, 0.999]         # AdamW
  weight_decay: 0.0
  max_grad_norm: 1.0
  kl: 0.0                     # weight of the KL divergence from the initial model
  entropy_bonus: 0.0          # weight of the entropy of each token's distribution
  loss: null                  # file.py:function, in place of the ratio and the clip; docs/losses.md
  ratio: null                 # token, geometric_mean or product
  clip: null                  # ppo, cap, weight or soft
  clip_low: null              # ratios are clipped at 1 - clip_low
  clip_high: null             # and at 1 + clip_high
  soft_temperatures: [1.0, 1.05]   # of the soft clip, for positive and for negative advantages
  normaliser: null            # response_mean, responses, tokens, max_tokens or prompt_mean
  importance_sampling: true   # false takes every step's gradient at the old policy
  mismatch_weights: null      # weigh tokens by trainer / sampler probability; null: with vLLM or a lag
  mismatch_cap: 2.0

train:                        # docs/runs.md
  iterations: 20
  epochs: null                # passes over the problems, in place of iterations
  stop_after: null            # end here and publish, with the schedule of all the iterations
  changes: []                 # such as [{after: 10, set: {update.learning_rate: 1.0e-5}}]; docs/branches.md
  checkpoint_every: 5
  keep_checkpoints: 2
  snapshot_every: 0           # keep the policy after every so many iterations, in artifacts/snapshots/
  snapshot_optimizer: false   # with the optimizer's state, so that a branch starts there at no cost
  publish: last               # or best, of the policies that evaluate.every scores
  best_by: null               # the eval set that picks the best; null if there is only one
  publish_checkpoint: true    # put the optimizer's state in artifacts/, to continue elsewhere
  journal: .rlvr/runs         # where unfinished work lives; may be on durable storage
  patience: 10                # stop after this many iterations in a row with no signal
  max_mismatch: null          # limit on mean |sampler - trainer| log-prob; null: 0.01 fp32, 0.1 bf16
  outage_wait: 60.0           # seconds of retries when your reward's service is down; docs/rewards.md
  on_outage: stop             # after them: stop and keep the samples, or mask the responses
  on_software_change: keep    # after an upgrade, keep the run and go on with it; or restart

evaluate:                     # docs/evaluation.md
  samples: 4                  # per problem
  temperature: 1.0            # 0 takes the likeliest token
  top_p: 1.0                  # sample from the likeliest tokens that hold this share
  top_k: null                 # and from at most so many
  max_tokens: null            # null: rollout.max_tokens
  sets: {}                    # a set's own values: name -> {samples, temperature, top_p, top_k, max_tokens}
  split_by: []                # columns to give accuracy by, such as [level]
  every: 0                    # also evaluate after every so many iterations; 0 is never

compute:                      # changing these reruns nothing, and an unfinished run goes on
  device: auto                # cpu, cuda, or auto
  micro_batch_tokens: null    # tokens in one forward pass; null: 1024 on a CPU, 8192 on a GPU
  sampling_tokens: null       # tokens in the torch engine's cache; null: 32768, or more on a large GPU
  gradient_checkpointing: false
  torch_compile: true         # fuse the update's kernels, where it runs in bf16 on a GPU; docs/scale.md
  vllm_memory: 0.4            # the share of the GPU that vLLM takes while it samples
  vllm_tensor_parallel: null  # workers that share one vLLM engine; null: as few as its weights need
  offload: false              # keep the trainer's state in host memory while the GPU is needed for other work

cluster:                      # docs/scale.md; changing these reruns nothing either
  workers: 1                  # above 1: Ray actors, one a device, that train with FSDP2
  samplers: 0                 # above 0: so many more workers only sample, and `workers` only train
  address: null               # a running Ray cluster, as host:port or auto; null starts a local one
