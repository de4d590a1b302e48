# Word problems with a tool: the model writes calc(48 - 19), is told 29, and answers in a second turn.
# It needs MAWPS in the workspace, as github.com/QwenLM/Qwen2.5-Math publishes it:
#   curl -fLo mawps.jsonl https://raw.githubusercontent.com/QwenLM/Qwen2.5-Math/main/evaluation/data/mawps/test.jsonl
# Hardware: 1 CPU with 12 GB.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: {path: mawps.jsonl, holdout: 300}
  examples:
    - {role: user, content: "A baker made 48 rolls and sold 19 of them. How many rolls are left?"}
    - {role: assistant, content: "calc(48 - 19)"}
    - {role: tool, content: "29"}
    - {role: assistant, content: "The answer is 29."}
    - {role: user, content: "A shelf holds 7 jars, and each jar has 12 buttons. How many buttons are there?"}
    - {role: assistant, content: "calc(7 * 12)"}
    - {role: tool, content: "84"}
    - {role: assistant, content: "The answer is 84."}
    - {role: user, content: "Nadia read 23 pages on Monday and 15 pages on Tuesday. How many pages did she read in all?"}
    - {role: assistant, content: "calc(23 + 15)"}
    - {role: tool, content: "38"}
    - {role: assistant, content: "The answer is 38."}
    - {role: user, content: "A coach puts 54 players into 6 equal teams. How many players are on each team?"}
    - {role: assistant, content: "calc(54 / 6)"}
    - {role: tool, content: "9"}
    - {role: assistant, content: "The answer is 9."}
rollout:
  environment: builtin:calculator
  stop: ["="]   # so that a turn ends before the model can write the result itself
  prompts: 16
  max_turns: 3
  turn_tokens: 24
  max_tokens: 80
update:
  learning_rate: 1.0e-5
train:
  iterations: 60
  checkpoint_every: 20
evaluate:
  temperature: 0.0
