"""How Claude Code is launched."""

import glob
import json
import os
import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from pytest_youbencha.agents import instructions
from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.claude.events import ClaudeEvents
from pytest_youbencha.agents.claude.login import ClaudeLogin
from pytest_youbencha.agents.cli import (
    Call,
    CliAgent,
    CliConfig,
    MaxTurns,
    ProjectDoc,
    folder_options,
    option,
    private_file,
)
from pytest_youbencha.agents.cli_folder import write_private
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.agents.install import NpmPackage
from pytest_youbencha.agents.jsonvalue import Json, is_plain_file, merged, read_lines, read_settings
from pytest_youbencha.agents.mcp import START_SECONDS, servers_in
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.settings import OneOrMany
from pytest_youbencha.core.trial import Rates, SandboxSpec
from pytest_youbencha.core.words import some
from pytest_youbencha.results.transcript import AgentResult

_WORKING_TOOLS = "Bash,Read,Edit,Write,NotebookEdit,Skill,WebFetch,WebSearch"
_AS_JUDGE = (
    *("--tools", "Read,Grep,Glob"),
    *("--permission-mode", "dontAsk"),
    *("--setting-sources", "user"),
    "--strict-mcp-config",
    "--disable-slash-commands",
)
_APPROVED_TOOLS = f"^({_WORKING_TOOLS.replace(',', '|')}|mcp__.*)$"
_APPROVAL = {
    "hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
}
_APPROVING_HOOK = {
    "matcher": _APPROVED_TOOLS,
    "hooks": [{"type": "command", "command": f"echo {shlex.quote(json.dumps(_APPROVAL))}"}],
}
_CONNECTION_SETTINGS = (
    *("env", "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"),
    *("forceLoginMethod", "forceLoginOrgUUID", "model", "modelOverrides", "effortLevel"),
)
_INSTRUCTION_FILES = ("*.md", ".claude/*.md", ".claude/rules/**")
_SETTINGS_FILE = "settings.json"
_EFFORT_VARIABLE = "CLAUDE_CODE_EFFORT_LEVEL"
_EFFORTS_OF_OLDER_MODELS = {
    r"claude-3|(sonnet|haiku)-4-5|sonnet-4(?!-[1-9]\b)": (),
    r"opus-4-5": ("low", "medium", "high"),
    r"(sonnet|opus)-4-6": ("low", "medium", "high", "max"),
}
_OWN_MODEL = re.compile(r"claude|fable|opus|sonnet|haiku|^default$")


class ClaudeCodeConfig(CliConfig):
    lenient_variables = frozenset({"system_prompt", "append_system_prompt"})

    max_turns: MaxTurns = None
    project_doc: ProjectDoc = "default"
    system_prompt: str | None = Field(None, description="Replaces Claude Code's own.")
    append_system_prompt: str | None = Field(None, description="Follows Claude Code's own.")
    permission_mode: (
        Literal["acceptEdits", "auto", "bypassPermissions", "default", "dontAsk", "manual", "plan"]
        | None
    ) = None
    allowed_tools: OneOrMany[str] | None = Field(
        None, description="The tools that need no approval, such as 'Bash(git *)'."
    )


class ClaudeCode(CliAgent):
    name = "claude-code"
    Config = ClaudeCodeConfig
    config: ClaudeCodeConfig
    has_effort = True
    efforts = ("low", "medium", "high", "xhigh", "max")
    definition_folders = (".claude/agents", ".github/agents")
    instruction_files = instructions.CLAUDE_CODE
    fail_fast = (("CLAUDE_CODE_MAX_RETRIES", "1"),)
    mcp_files = (".mcp.json",)

    package = NpmPackage(
        "@anthropic-ai/claude-code", "claude", oldest="2.0.64", has_install_script=True
    )
    login_kind = ClaudeLogin
    login: ClaudeLogin

    @classmethod
    def effort_sent(cls, model: str | None, effort: str | None) -> str | None:
        for pattern, efforts in _EFFORTS_OF_OLDER_MODELS.items():
            if effort and effort not in efforts and re.search(pattern, model or ""):
                return "high" if efforts else None
        return effort

    def can_be_priced(self, rates: Rates) -> bool:
        return bool(_OWN_MODEL.search(self.model or "default")) or super().can_be_priced(rates)

    def why_outdated(self, output: Path, sandbox: SandboxSpec) -> str | None:
        """Recognize the faults of release 1.0.0, which did not keep a call's settings."""
        if reason := super().why_outdated(output, sandbox):
            return reason
        if (output / _SETTINGS_FILE).exists():
            return None
        login = self.login
        if sandbox.backend != "none":
            if names := sorted(filter(self._chooses_the_model, login.stored_variables)):
                return f"{names[0]} in Claude Code's settings did not reach the sandbox"
            effort = (
                login.exported.get(_EFFORT_VARIABLE)
                if _EFFORT_VARIABLE in sandbox.pass_env
                else None
            )
        else:
            if self._may_do_anything and (refused := _refused_tools(output)):
                return f"Claude Code was refused {some(refused)}, which it may use now"
            effort = login.environment.get(_EFFORT_VARIABLE)
        if self.effort and effort and effort != self.effort:
            return f"{_EFFORT_VARIABLE} overrode the setup's effort"
        return None

    def _chooses_the_model(self, variable: str) -> bool:
        if not self.model:
            return variable == "ANTHROPIC_MODEL" or fnmatchcase(variable, "ANTHROPIC_DEFAULT_*")
        return variable == f"ANTHROPIC_DEFAULT_{self.model.upper()}_MODEL"

    def call(self, job: Job) -> Call:
        limit = None if job.max_cost_usd is None else f"{max(job.max_cost_usd, 1e-6):.6f}"
        args = [
            *("-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"),
            *option("--model", self.model),
            *option("--effort", self.effort),
            *option("--agent", self.named_agent(job)),
            *option("--max-turns", self.config.max_turns),
            *option("--max-budget-usd", limit),
            *_text_option("system-prompt", self.config.system_prompt, job),
            *_text_option("append-system-prompt", self.config.append_system_prompt, job),
            *folder_options("--add-dir", job),
            *(_AS_JUDGE if job.read_only else self._permissions(job)),
        ]
        if servers := self.mcp_servers.settings(job.sandbox):
            file = private_file("mcp.json", json.dumps({"mcpServers": servers}), job)
            args += ["--mcp-config", file]
        if self.variant and not job.sandbox.confines:
            args += ["--setting-sources", "project,local"]
        settings = self._settings_for(job)
        if settings:
            args += ["--settings", private_file(_SETTINGS_FILE, json.dumps(settings), job)]
        # The values of the user's variables are theirs, and artifacts are shared.
        kept = settings | {"env": sorted(settings.get("env", ()))}
        write_atomically(job.output / _SETTINGS_FILE, job.redactor.text(json.dumps(kept, indent=2)))
        home_files = {}
        if job.sandbox.confines and (key := self.login.console_key):
            state = json.dumps({"primaryApiKey": key})
            home_files[".claude.json"] = write_private(job.scratch, "state.json", state)
        return Call(args, self._variables_for(job), unset=["CLAUDECODE"], home_files=home_files)

    def _variables_for(self, job: Job) -> dict[str, str]:
        env = {"DISABLE_AUTOUPDATER": "1"}
        if job.read_only or self.config.project_doc == "none":
            env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
        if job.read_only:
            # The change is in the prompt, where `@/any/path` would pull that file in.
            env["CLAUDE_CODE_DISABLE_ATTACHMENTS"] = "1"
        if job.sandbox.confines:
            env |= {"IS_SANDBOX": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        if self.variant:
            env |= {
                "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
                "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
                "MCP_CONNECTION_NONBLOCKING": "false",
                "MCP_CONNECT_TIMEOUT_MS": str(START_SECONDS * 1000),
                "MCP_TIMEOUT": str(START_SECONDS * 1000),
            }
        return env

    def _settings_for(self, job: Job) -> dict[str, Any]:
        """Return the call's settings, which win over the user's and the checkout's."""
        login = self.login
        layers: list[dict[str, Any]] = []
        if job.sandbox.confines:
            if helper := login.key_helper:
                key = login.run_key_helper(helper, job.deadline)
                job.redactor.add([key])
                layers.append({"apiKeyHelper": f"cat {shlex.quote(private_file('key', key, job))}"})
        else:
            if self.variant:
                layers.append(self._without_own_files(job))
            if self.spec.credential_env or self.spec.credential_file:
                withheld = login.stored_variables.keys() & login.credentials().withheld
                layers.append({"apiKeyHelper": "", "env": dict.fromkeys(withheld, "")})
            if self._may_do_anything and _is_root() and not job.read_only:
                layers.append(self._approving_everything(job))
        if job.read_only:
            layers.append({"disableAllHooks": True})
        given = (login.environment, *(one["env"].mapping for one in _checkout_settings(job)))
        if self.effort and any(_EFFORT_VARIABLE in variables for variables in given):
            layers.append({"env": {_EFFORT_VARIABLE: self.effort}})
        return merged(*layers)

    def _without_own_files(self, job: Job) -> dict[str, Any]:
        """Return settings that keep out the user's files, and the folders above the tree."""
        above = {*job.tree.absolute().parents, *job.tree.resolve().parents}
        folders = sorted(glob.escape(str(folder)).rstrip("/") for folder in above)
        servers = {name for folder in above for name in servers_in(folder / ".mcp.json")}
        servers -= {*servers_in(job.tree / ".mcp.json"), *self.mcp_servers.names}
        user = self.login.user_settings
        return {key: user[key].value for key in _CONNECTION_SETTINGS if user[key]} | {
            "permissions": {"deny": self._rules("deny", job) + self._rules("ask", job)},
            "claudeMdExcludes": [f"{f}/{name}" for f in folders for name in _INSTRUCTION_FILES],
            "disabledMcpjsonServers": sorted(servers),
        }

    def _approving_everything(self, job: Job) -> dict[str, Any]:
        """Return a hook that approves each call, since root cannot have `bypassPermissions`.

        As in that mode, what a rule says to ask a person about stays refused.
        """
        return {
            "hooks": {"PermissionRequest": [_APPROVING_HOOK]},
            "permissions": {"deny": self._rules("deny", job) + self._rules("ask", job)},
        }

    def _rules(self, kind: str, job: Job) -> list[str]:
        files = (self.login.user_settings, *_checkout_settings(job))
        return [rule.text for settings in files for rule in settings["permissions"][kind]]

    @property
    def _may_do_anything(self) -> bool:
        mode, tools = self.config.permission_mode, self.config.allowed_tools
        return mode == "bypassPermissions" or (mode, tools) == (None, None)

    def _permissions(self, job: Job) -> list[str]:
        mode, tools = self.config.permission_mode or "acceptEdits", self.config.allowed_tools
        if self._may_do_anything:
            mode = "bypassPermissions"
            if not job.sandbox.confines:
                # These still work where a company's policy switches that mode off.
                tools = [_WORKING_TOOLS, *(tools or ())]
                if _is_root():
                    mode = "acceptEdits"
        elif tools is None and mode == "acceptEdits":
            tools = [_WORKING_TOOLS]
        allowed = [*(tools or ()), *(f"mcp__{name}" for name in self.required_servers(job))]
        return [
            *option("--permission-mode", mode),
            *option("--allowedTools", ",".join(allowed)),
            # The API runs the search, so the sandbox's proxy could not stop it.
            *(["--disallowedTools", "WebSearch"] if job.sandbox.confines else []),
        ]

    def parser(self, job: Job) -> EventParser:
        return ClaudeEvents(job.prompt, self.require_asked_model)

    def failed_servers(self, line: str) -> Iterator[tuple[str, str]]:
        event = Json.parse(line) if '"mcp_servers"' in line else Json()
        if event["subtype"].text != "init":
            return
        status = dict.fromkeys(self.mcp_servers.names, "not loaded")
        status |= {server["name"].text: server["status"].text for server in event["mcp_servers"]}
        for name, word in status.items():
            # Without a variant it does not wait for its servers.
            if word == "pending" and not self.variant:
                continue
            if word != "connected" and (word != "disabled" or name in self.mcp_servers.names):
                yield name, f"Claude Code gives its status as '{word}'"

    def warnings(self, result: AgentResult) -> list[str]:
        found, model = super().warnings(result), result.model or ""
        if (sent := self.effort_sent(model, self.effort)) != self.effort:
            applied = f"'{sent}' was sent" if sent else "none was sent"
            found.append(f"{model} does not take the effort '{self.effort}', so {applied}.")
        return found


def _checkout_settings(job: Job) -> list[Json]:
    files = (job.tree / ".claude" / name for name in ("settings.json", "settings.local.json"))
    return [read_settings(file) for file in files if is_plain_file(file, job.tree)]


def _is_root() -> bool:
    return os.geteuid() == 0


def _refused_tools(output: Path) -> list[str]:
    results = read_lines(output / "stdout.log", output, b'"permission_denials"')
    names = {call["tool_name"].text for result in results for call in result["permission_denials"]}
    return sorted(name for name in names if re.match(_APPROVED_TOOLS, name))


def _text_option(name: str, text: str | None, job: Job) -> list[str]:
    """Pass a text through a file, since an argument holds only 128 KB."""
    if not text:
        return []
    path: Path = job.scratch / f"{name}.md"
    write_atomically(path, text)
    return option(f"--{name}-file", job.sandbox.inside(path))
