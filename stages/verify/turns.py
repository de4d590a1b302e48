"""Whether a line such as `Human:` or `Question:` opens a turn that the model invented."""

# ruff: noqa: RUF001

import re

from rlvr.stages.artifacts.problems import Problem

_SPEAKERS = "human|user|用户"
_HEADINGS = (
    "question|problem|instruction|exercise|q|frage|pregunta|pergunta|domanda|вопрос"
    "|问题|问|题目|問題|質問|질문"
)
_SECTIONS = "task|prompt|input|example|student"
"""Also parts of an ordinary response, so they count only as a question, after an answer."""
_REPLIERS = "assistant|ai|助手"
LABEL = rf"""(?<![^\n.$}}])(?:
    ^[ \t]{{0,3}}+(?:\#{{1,4}}+[ ]*+)?+[*<]{{0,2}}+(?:(?:new|next)[ ])?
    (?P<label>{_SPEAKERS}|{_HEADINGS}|{_REPLIERS}
      | (?:{_SECTIONS})(?=[^\n]{{0,300}}?(?:\?|\n\W{{0,6}}(?:response|solution):)))
    (?:[ ]?\d{{1,3}})?[*>]{{0,2}}+[ ]?[:：]
  | ^\*{{0,2}}+(?P<numbered>q|question[ ])\d{{1,3}}+[.)](?=[^\n]{{0,300}}?\?)
  | ^(?P<bare>user|human)$  # A chat's header, stored without its special tokens.
  | ^(?:\#{{1,4}}+[ ]*+|\[|\*\*)(?P<heading>human|user|question|problem|instruction)
    (?:\]|\**+[ \t\r]*+$)
  | (?<=[.$}}])[ ]?(?P<run_on>(?-i:Human|(?<=[ ])(?:User|Question))):
  | [ ]?(?P<system>(?-i:You\ are\ (?:an\ AI|a\ helpful)\ assistant))
)"""
"""For a verbose pattern that reads lines and ignores case."""
WINDOW = 2000

_SPEAKER = re.compile(_SPEAKERS)
_EXCHANGE = re.compile(rf"^\W{{0,6}}(?:{_REPLIERS})\**[:：]", re.IGNORECASE | re.MULTILINE)
_REPLY = re.compile(
    rf"^\W{{0,6}}(?:{_REPLIERS}|answer|a|solution|response|答案?)\**(?:[:：\]]|$)",
    re.IGNORECASE | re.MULTILINE,
)
_ANSWERED = re.compile(
    r"\\boxed\s*+\{(?!\s*+\})|</answer>|\banswer\**+(?: is\b|:)(?!\W*+\Z)"
    r"|^#### ?-?\d|答案[是为:：]",
    re.IGNORECASE | re.MULTILINE,
)
_PROGRAM = re.compile(r"```|^\s*+(?:def|return|print)\b", re.MULTILINE)
_ANNOTATION = re.compile(r" ?[\w.]++(?:\[[^\n=]*\])? ?=")
_LEAD_IN = re.compile(r"\s*+(?:[-*#•]|\d+\. |(?i:given|known|facts?|step)\b)|.*:\W*$")
_VALUE = re.compile(r"\d|\b[A-J]\b\W*$")
_LONE_CHOICE = re.compile(r"\W*+[A-J](?:[).:][^\n]*+)?\s*+")
_WORD = re.compile(r"[a-z]{3,}|\d+|[^\W\x00-\x7f]")


def opens_turn(label: re.Match[str], start: int, problem: Problem, in_reasoning: bool) -> bool:
    """`start` is where the response proper begins, after any reasoning."""
    name = label[label.lastgroup or 0].lower()
    before = label.string[max(start, label.start() - WINDOW) : label.start()]
    after = label.string[label.end() : label.end() + WINDOW]
    if in_reasoning:  # There a model quotes its user freely, but does not reply.
        return bool(_SPEAKER.fullmatch(name) and _EXCHANGE.search(after))
    if problem.task == "code" and (label[0][0] in " \t" or _ANNOTATION.match(after)):
        return False
    asked = after.lstrip("* \r\n").partition("\n")[0]
    if name == "problem" and "?" not in asked and not _REPLY.search(after):
        return False  # "Problem: that counts the corners twice."
    if (_PROGRAM if problem.task == "code" else _ANSWERED).search(before):
        return True
    if problem.task == "choice" and _LONE_CHOICE.fullmatch(before):
        return True
    needs_an_answer = name in _SECTIONS.split("|") or label["run_on"] == "Question"
    if needs_an_answer or _restates(asked, problem):
        return False
    has_chosen = problem.task == "choice" and before.strip() and _REPLY.search(after)
    return bool(_SPEAKER.fullmatch(name) or has_chosen) or _follows_a_value(before)


def prompt_text(problem: Problem) -> str:
    """The text of the last user message."""
    if isinstance(problem.prompt, str):
        return problem.prompt
    return next((m["content"] for m in reversed(problem.prompt) if m["role"] == "user"), "")


def prefill(problem: Problem) -> str:
    """The assistant's message that ends a chat, or else `data.prefill`. A response continues it."""
    match problem.checks, problem.prompt:
        case ({"prefill": str(content)}, _) | (
            _,
            [*_, {"role": "assistant", "content": str(content)}],
        ):
            return content
    return ""


def _restates(line: str, problem: Problem) -> bool:
    """Most of its words are the question's, and all of its numbers."""
    words = set(_WORD.findall(line.lower()))
    new = words.difference(_WORD.findall(prompt_text(problem).lower()))
    return 2 * len(new) < len(words) and not any(map(str.isdigit, new))


def _follows_a_value(before: str) -> bool:
    line = before.rstrip().rpartition("\n")[2]
    return bool(_VALUE.search(line)) and not _LEAD_IN.match(line)
