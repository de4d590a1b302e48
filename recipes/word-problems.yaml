# Word problems that a laptop can learn: the model writes calc(48 - 19), and the verifier works it out.
# It needs two files in the workspace, MAWPS and SVAMP as github.com/QwenLM/Qwen2.5-Math publishes them:
#   curl -fLo mawps.jsonl https://raw.githubusercontent.com/QwenLM/Qwen2.5-Math/main/evaluation/data/mawps/test.jsonl
#   curl -fLo svamp.jsonl https://raw.githubusercontent.com/QwenLM/Qwen2.5-Math/main/evaluation/data/svamp/test.jsonl
# Hardware: 1 CPU with 8 GB.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: {path: mawps.jsonl, holdout: 300}
  eval:
    svamp: {path: svamp.jsonl, row_template: "{{ Body }} {{ Question }}"}
  eval_limit: 300
  examples:
    - {role: user, content: "A baker made 48 rolls and sold 19 of them. How many rolls are left?"}
    - {role: assistant, content: "calc(48 - 19)"}
    - {role: user, content: "A shelf holds 7 jars, and each jar has 12 buttons. How many buttons are there?"}
    - {role: assistant, content: "calc(7 * 12)"}
    - {role: user, content: "Nadia read 23 pages on Monday and 15 pages on Tuesday. How many pages did she read in all?"}
    - {role: assistant, content: "calc(23 + 15)"}
    - {role: user, content: "A coach puts 54 players into 6 equal teams. How many players are on each team?"}
    - {role: assistant, content: "calc(54 / 6)"}
rollout:
  prompts: 16
  max_tokens: 24
verify:
  verifier: builtin:arithmetic
update:
  learning_rate: 1.0e-5
train:
  iterations: 60
  checkpoint_every: 20
evaluate:
  temperature: 0.0
