# A 32B model, trained whole. Not yet run at this size.
# Hardware: 8 GPUs of 80 GB, with 300 GB of host memory for the optimizer's state.
algorithm: dapo
model:
  name: Qwen/Qwen3-32B
data:
  train: dapo17k
  eval:
    aime25: aime25
    math500: math500
  prompt_template: "{prompt}\n\nWork step by step, and put the final answer in \\boxed{}."
  chat_options: {enable_thinking: false}
rollout:
  prompts: 128
  max_tokens: 4096
update:
  learning_rate: 1.0e-6
  minibatches: 4
train:
  iterations: 136             # about one pass over the problems
  checkpoint_every: 20        # each takes 393 GB
evaluate:
  sets:
    aime25: {samples: 16}
compute:
  micro_batch_tokens: 5120    # one longest prompt with its response
  gradient_checkpointing: true
  vllm_memory: 0.6
  offload: true
cluster:
  workers: 8
