# The set-up of "Your Group-Relative Advantage Is Biased" (arXiv 2601.08521), with its five
# benchmarks. Not yet run at this size. "Ours" marks a value that is not taken from the paper.
# Its comparison: `rlvr compare grpo grpo+hadw gspo gspo+hadw --seeds 3`.
# Hardware: 8 GPUs of 80 GB.
algorithm: grpo
model:
  name: Qwen/Qwen3-4B-Base    # the paper also has Qwen3-8B-Base and Llama-3.2-3B-Instruct
data:
  train: math
  eval:
    math500: math500
    amc23: amc23
    aime25: aime25
    minerva: minerva          # ours: the short name allows a relative error of 5%
    olympiadbench: olympiadbench
  max_prompt_tokens: 1024
  prompt_template: "{prompt}\n\nWork step by step, and put the final answer in \\boxed{}."  # ours
rollout:
  prompts: 256
  group_size: 8
  max_tokens: 4096
advantage:
  hadw: {enabled: true, scale: 1.3, anchor: window, window: 10}
update:
  learning_rate: 1.0e-6
  minibatches: 16             # of 16 prompts each
  warmup_iterations: 10       # the paper's "10 warm-up steps", read as iterations
  weight_decay: 0.1
  max_grad_norm: 1.0
  kl: 0.0
train:
  iterations: 88              # 3 passes over 7,500 problems; the paper gives dapo 9
evaluate:
  samples: 1                  # ours, as is the temperature of 1
  sets:
    amc23: {samples: 16}
    aime25: {samples: 16}
  split_by: [level]           # of math500
  every: 20
compute:
  gradient_checkpointing: true
  vllm_memory: 0.7
cluster:
  workers: 8
