# Grade-school math with a small instruct model. Not yet run at this size.
# Hardware: 1 GPU of 80 GB.
model:
  name: Qwen/Qwen2.5-0.5B-Instruct
data:
  train: gsm8k                # its train split
  eval:
    gsm8k: gsm8k              # its test split
  prompt_template: "{prompt}\n\nWork step by step, and put the final answer in \\boxed{}."
rollout:
  prompts: 64
  max_tokens: 512
update:
  learning_rate: 1.0e-6
  minibatches: 4
train:
  iterations: 116             # about one pass over the problems
  checkpoint_every: 10
evaluate:
  temperature: 0.0
  every: 20
