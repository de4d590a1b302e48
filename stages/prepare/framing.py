"""A problem's messages with the templates, system prompt, examples and prefill of `data`."""

from rlvr.stages.params.data import PLACEHOLDER, DataParams
from rlvr.stages.prepare.layouts import Entry, as_messages


def framed_messages(entry: Entry, data: DataParams) -> list[dict[str, str]]:
    messages = list(as_messages(entry.problem.prompt))
    if template := entry.source.prompt_template or data.prompt_template:
        last = max(index for index, part in enumerate(messages) if part["role"] == "user")
        # Not `str.format`: templates are full of LaTeX's braces.
        content = template.replace(PLACEHOLDER, messages[last]["content"])
        messages[last] = {"role": "user", "content": content}
    opening = next(index for index, part in enumerate(messages) if part["role"] != "system")
    messages[opening:opening] = [message.model_dump() for message in data.examples]
    if data.prefill and messages[-1]["role"] != "assistant":  # a row's own prefill wins
        messages.append({"role": "assistant", "content": data.prefill})
    if data.system_prompt is None:
        return messages
    others = [message for message in messages if message["role"] != "system"]
    return [{"role": "system", "content": data.system_prompt}, *others]
