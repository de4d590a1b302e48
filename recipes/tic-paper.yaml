# After the TIC-GRPO paper (arXiv 2508.02833). Not yet run at this size.
# The model, the data and avg@32 on AIME24 are the paper's; every other value is ours. The paper
# also evaluates on LiveCodeBench, which has no short name: add your copy to data.eval.
# Its comparison, in which "GRPO" is dapo: `rlvr compare dapo gspo tic --seeds 3`.
# Hardware: 1 GPU of 80 GB.
algorithm: tic
model:
  name: Qwen/Qwen3-1.7B       # the paper also has Qwen3-8B
data:
  train: dapo17k
  eval:
    aime24: aime24
    aime25: aime25
    math500: math500
  max_prompt_tokens: 2048
  prompt_template: "{prompt}\n\nWork step by step, and put the final answer in \\boxed{}."
  chat_options: {enable_thinking: false}
rollout:
  prompts: 128
  max_tokens: 8192
advantage:
  hadw: {enabled: false}
update:
  learning_rate: 1.0e-6
  minibatches: 4              # with one, every ratio is 1 and tic is no different
  normaliser: tokens          # as in the paper's experiments; its theory divides by max_tokens
train:
  iterations: 136             # about one pass over the problems
evaluate:
  sets:
    aime24: {samples: 32}
    aime25: {samples: 32}
  every: 20
compute:
  gradient_checkpointing: true
