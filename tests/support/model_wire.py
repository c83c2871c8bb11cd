"""The four model APIs, as far as the agent CLIs use them.

Each encoder gives the reply as one document and as a list of server-sent events.
"""

import json
import uuid
from dataclasses import dataclass, field

from pytest_youbencha.core.usage import Tokens

_ERRORS = {
    400: ("invalid_request_error", "INVALID_ARGUMENT"),
    401: ("authentication_error", "UNAUTHENTICATED"),
    403: ("permission_error", "PERMISSION_DENIED"),
    404: ("not_found_error", "NOT_FOUND"),
    429: ("rate_limit_error", "RESOURCE_EXHAUSTED"),
}


@dataclass
class Reply:
    turn: int
    model: str
    tokens: Tokens
    text: str = ""
    cut_off: bool = False
    tool: str | None = None
    arguments: dict | str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def reasoning(self):
        """A part of the output, so that an adapter that drops or doubles it is caught."""
        return self.tokens.output * 2 // 5


def encoder(path):
    for ending, encode in (
        ("/chat/completions", _chat),
        ("/responses", _responses),
        ("/messages", _messages),
        ("enerateContent", _gemini),
    ):
        if path.endswith(ending):
            return encode
    return None


def event_stream(events):
    def frame(event):
        if isinstance(event, str):
            return f"data: {event}\n\n"
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    return "".join(map(frame, events))


def error(path, status, message):
    kind, google_status = _ERRORS.get(status, ("api_error", "INTERNAL"))
    if "/models/" in path:
        return json.dumps({"error": {"code": status, "status": google_status, "message": message}})
    return json.dumps({"type": "error", "error": {"type": kind, "code": kind, "message": message}})


def tool_names(body):
    extra = [item for item in _conversation(body) if item.get("type") == "additional_tools"]
    return [name for holder in (body, *extra) for name in _names(holder.get("tools") or [])]


def _names(tools):
    for tool in tools:
        if inner := tool.get("functionDeclarations") or tool.get("tools"):
            yield from _names(inner)
        else:
            yield tool.get("function", tool).get("name") or tool.get("type")


def tool_results(body):
    found = []
    for item in _conversation(body):
        if item.get("role") == "tool" or item.get("type", "").endswith("_call_output"):
            found.append(item)
        elif isinstance(parts := item.get("content") or item.get("parts"), list):
            found += [p for p in parts if p.get("type") == "tool_result" or "functionResponse" in p]
    return [json.dumps(result, ensure_ascii=False) for result in found]


def _conversation(body):
    return body.get("messages") or body.get("input") or body.get("contents") or []


def _chat(reply):
    tokens = reply.tokens
    usage = {
        "prompt_tokens": tokens.prompt,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.total,
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read},
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning},
    }
    message = {"role": "assistant", "content": reply.text or None}
    if reply.tool:
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": f"call_{reply.turn}", "type": "function", "function": function}
        message["tool_calls"] = [call]
    end = {"index": 0, "finish_reason": "tool_calls" if reply.tool else "stop"}
    if reply.cut_off:
        end["finish_reason"] = "length"
    head = {"id": reply.id, "created": 1, "model": reply.model, "object": "chat.completion.chunk"}
    whole = head | {"object": "chat.completion", "choices": [end | {"message": message}]}
    return whole | {"usage": usage}, [
        head | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        head | {"choices": [end | {"delta": {}}], "usage": usage},
        "[DONE]",
    ]


def _responses(reply):
    tokens = reply.tokens
    item = {"id": f"item_{reply.id}", "status": "completed"}
    namespace, _, name = (reply.tool or "").rpartition(".")
    call = {"call_id": f"call_{reply.turn}", "name": name}
    call |= {"namespace": namespace} if namespace else {}
    if not reply.tool:
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [text]}
    elif isinstance(reply.arguments, str):
        item |= {"type": "custom_tool_call", "input": reply.arguments, **call}
    else:
        item |= {"type": "function_call", "arguments": json.dumps(reply.arguments), **call}
    cache = {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write}
    usage = {
        "input_tokens": tokens.prompt,
        "output_tokens": tokens.output,
        "total_tokens": tokens.total,
        "input_tokens_details": cache,
        "output_tokens_details": {"reasoning_tokens": reply.reasoning},
    }
    head = {"id": reply.id, "object": "response", "created_at": 1, "model": reply.model}
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    if reply.cut_off:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{whole['status']}", "response": whole},
    ]


def _messages(reply):
    tokens = reply.tokens
    usage = {
        "input_tokens": tokens.input,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
    }
    if reply.tool:
        empty = {"type": "tool_use", "id": f"toolu_{reply.turn}", "name": reply.tool, "input": {}}
        block = empty | {"input": reply.arguments}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        empty = {"type": "text", "text": ""}
        block, delta = empty | {"text": reply.text}, {"type": "text_delta", "text": reply.text}
    end = {"stop_reason": "tool_use" if reply.tool else "end_turn", "stop_sequence": None}
    if reply.cut_off:
        end["stop_reason"] = "max_tokens"
    head = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": reply.model}
    opening = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    return head | end | {"content": [block], "usage": usage}, [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": tokens.output}},
        {"type": "message_stop"},
    ]


def _gemini(reply):
    tokens = reply.tokens
    call = {"functionCall": {"name": reply.tool, "args": reply.arguments}}
    content = {"role": "model", "parts": [call if reply.tool else {"text": reply.text}]}
    reason = "MAX_TOKENS" if reply.cut_off else "STOP"
    whole = {
        "candidates": [{"index": 0, "finishReason": reason, "content": content}],
        "usageMetadata": {
            "promptTokenCount": tokens.prompt,
            "cachedContentTokenCount": tokens.cache_read,
            "candidatesTokenCount": tokens.output - reply.reasoning,
            "thoughtsTokenCount": reply.reasoning,
            "totalTokenCount": tokens.total,
        },
    }
    return whole, [whole]
