# Short Python functions, graded by their tests in the sandbox (docs/code.md). Not yet run at this size.
# Hardware: 1 GPU of 80 GB.
model:
  name: Qwen/Qwen2.5-Coder-1.5B-Instruct
data:
  train: mbpp                 # its train split
  eval:
    mbpp: mbpp                # its test split
    humaneval: humaneval
rollout:
  prompts: 32
  max_tokens: 512
update:
  learning_rate: 1.0e-6
  minibatches: 2
train:
  iterations: 60              # about five passes over the problems
  checkpoint_every: 10
evaluate:
  samples: 8
  temperature: 0.6
  every: 20
