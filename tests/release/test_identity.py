"""Identity is an explicit list, so a field that nobody adds to it would let old work be reused."""

from dataclasses import fields

import pytest

from pytest_youbencha.core import trial

# Each field either counts in `store/identity.py` or, after the semicolon, cannot affect the work.
DECIDED = {
    trial.AgentSpec: "type model effort agent_name config version env required_env allow_hosts; "
    "credential_env credential_file",
    trial.Step: "agent name prompt timeout_s pre post;",
    trial.SandboxSpec: "backend allow_hosts pass_env dockerfile cpus memory_bytes pids auto "
    "repositories; why_unconfined",
    trial.McpServer: "name command args env url headers;",
}


@pytest.mark.parametrize("kind", DECIDED, ids=lambda kind: kind.__name__)
def test_it_is_decided_for_each_field_whether_it_counts(kind):
    names = {field.name for field in fields(kind)}

    assert names == set(DECIDED[kind].replace(";", "").split()), (
        "if the field can affect the agent's work, give it a facet that is there only when it is "
        "in use. Then name it here"
    )
