# MATH with LoRA: only the adapters have gradients and optimizer state. Not yet run at this size.
# Hardware: 1 GPU of 80 GB.
model:
  name: Qwen/Qwen2.5-3B-Instruct
  lora: {rank: 16, alpha: 32}
data:
  train: math
  eval:
    math500: math500
  prompt_template: "{prompt}\n\nWork step by step, and put the final answer in \\boxed{}."
rollout:
  prompts: 32
  max_tokens: 1024
update:
  learning_rate: 1.0e-5       # adapters take about ten times the rate of full weights
  minibatches: 2
train:
  iterations: 200
  checkpoint_every: 20
evaluate:
  split_by: [level]
  every: 50
compute:
  gradient_checkpointing: true
