"""The reading tools of a Codex judge."""

import os

import httpx
import pytest

from pytest_youbencha.agents.file_tools import FileTools, FileToolServer
from tests.support.repos import write_files


@pytest.fixture
def server(bench):
    write_files(bench.tree, {"src/a.py": "one\r\nTwo é\n", "big.txt": "a line of text\n" * 5000})
    write_files(bench.folder, {"private.txt": "two secrets\n"})
    (bench.tree / "link").symlink_to(bench.folder / "private.txt")
    (bench.tree / "up").symlink_to(bench.folder)
    os.mkfifo(bench.tree / "pipe")
    with FileToolServer(FileTools([bench.tree], bench.job().sandbox)) as server:
        yield server


def post(url, tool, **arguments):
    request = {"id": 0, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    return httpx.post(url, json=request, verify=False)


def call(server, tool, **arguments):
    result = post(server.url, tool, **arguments).json()["result"]
    return result["content"][0]["text"], result["isError"]


def test_it_reads_lists_and_searches(server):
    assert call(server, "read_file", path="src/a.py") == ("1: one\n2: Two é", False)
    assert call(server, "list_files", path="src") == ("src/a.py", False)
    assert call(server, "search", text="two", path=".") == ("src/a.py:2: Two é", False)
    assert ".git" not in call(server, "list_files", path=".")[0]


def test_a_long_answer_says_where_to_go_on(server):
    *_, last, note = call(server, "read_file", path="big.txt")[0].splitlines()
    start = int(last.partition(":")[0]) + 1
    assert f"start={start}]" in note
    assert call(server, "read_file", path="big.txt", start=start)[0].startswith(f"{start}: a line")


@pytest.mark.parametrize("path", ["../private.txt", "link", "up/private.txt", "pipe", "a\0b", None])
def test_nothing_outside_the_project_is_read(server, bench, path):
    text, failed = call(server, "read_file", path=path or str(bench.folder / "private.txt"))
    assert failed
    assert "secrets" not in text


def test_it_answers_only_under_its_own_path(server):
    assert post(f"http://{server.host}/mcp", "read_file", path="src/a.py").status_code == 404
