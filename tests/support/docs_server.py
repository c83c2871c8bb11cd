"""A real MCP server with one tool, `search`. As a program it serves on stdin and stdout.

It imports only the standard library, so that it runs in any sandbox. See `mcp.py` for its use.
"""

import json
import os
import sys

TOOL = {
    "name": "search",
    "description": "Search the team's documentation.",
    "inputSchema": {
        "type": "object",
        "properties": {"query": {"type": "string"}},
        "required": ["query"],
    },
}


def answer(message, secret):
    """The JSON-RPC reply to a message, or None for a notification."""
    if "id" not in message:
        return None
    head, params = {"jsonrpc": "2.0", "id": message["id"]}, message.get("params") or {}
    if message["method"] == "initialize":
        result = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "docs", "version": "1.0.0"},
        }
    elif message["method"] == "tools/list":
        result = {"tools": [TOOL]}
    elif message["method"] == "tools/call":
        text = f"The docs on {params['arguments']['query']} say: use tabs. {secret}"
        result = {"content": [{"type": "text", "text": text.strip()}]}
    elif message["method"] == "ping":
        result = {}
    else:
        return head | {"error": {"code": -32601, "message": "Method not found"}}
    return head | {"result": result}


if __name__ == "__main__":
    for line in sys.stdin:
        if reply := answer(json.loads(line), os.environ.get("DOCS_TOKEN", "")):
            print(json.dumps(reply), flush=True)
