"""Correct responses as chat rows, in the layouts that TRL's `SFTTrainer` reads."""

from collections.abc import Sequence

from rlvr.stages.artifacts.batch import Conversation
from rlvr.stages.artifacts.problems import Problem
from rlvr.stages.errors import UserError
from rlvr.stages.export.row_files import Row, is_loadable
from rlvr.stages.params.data import SourceParams
from rlvr.stages.prepare.framing import framed_messages
from rlvr.stages.prepare.prompts import PromptEncoder
from rlvr.stages.verify.marks import REASONING

Messages = list[dict[str, str]]


def opening(problem: Problem, sources: Sequence[SourceParams], encoder: PromptEncoder) -> Messages:
    """The chat as the model saw it. Its last message is the start of the assistant's, if any."""
    if entry := encoder.entry_of(problem, sources):
        messages = framed_messages(entry, encoder.data)
        if messages[-1]["role"] == "assistant":
            return messages
        return [
            *messages,
            {"role": "assistant", "content": _opened(problem, encoder.render(entry))},
        ]
    raise UserError(
        f"The model and `data` of params.yaml no longer give the prompt that problem {problem.id} "
        "was trained with. Put them back as they were for this run."
    )


def chat_row(start: Messages, response: str, split_prompt: bool) -> Row:
    *prompt, begun = start
    reply = [begun | {"content": begun["content"] + response}]
    return {"prompt": prompt, "completion": reply} if split_prompt else {"messages": prompt + reply}


def episode_row(conversation: Conversation, split_prompt: bool) -> Row | None:
    """Up to the model's last turn. None if the layout cannot hold it, as a half-formed call."""
    replies = conversation.replies
    while replies and replies[-1]["role"] != "assistant":
        replies.pop()
    calls = [call for message in replies for call in message.get("tool_calls") or ()]
    if not replies or any("error" in call for call in calls):
        return None
    prompt = conversation.messages[: conversation.prompt_messages]
    parts = {"prompt": prompt, "completion": replies}
    row: Row = {
        name: [{key: value for key, value in each.items() if key != "error"} for each in messages]
        for name, messages in (parts if split_prompt else {"messages": prompt + replies}).items()
    }
    row |= {"tools": conversation.tools} if conversation.tools else {}
    return row if is_loadable(row) else None


def _opened(problem: Problem, prompt: str) -> str:
    """The mark of reasoning that the chat template wrote, and that the response closes."""
    marks = [*REASONING, *(pair[0] for pair in problem.marks.reasoning)]
    return prompt[max(map(prompt.rfind, marks)) :] if problem.opens_think else ""
