"""Runs a task's tests where the agent works, to learn whether an agent could run them."""

from dataclasses import replace

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.core.trial import AgentSpec, Setup, Step, Trial
from pytest_youbencha.formats.berbench.documents import Verify
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.sandbox.base import Access, Command
from pytest_youbencha.sandbox.processes.output import OutputFile

NAME = "test-runner"
OUTPUT = "tests.log"


def agent_side_trial(trial: Trial) -> Trial:
    setup = Setup(NAME, (Step(AgentSpec(NAME)),))
    return replace(trial, setup=setup, task=replace(trial.task, checks=()))


def test_runner(verify: Verify, command: str) -> type[Agent]:
    """An agent that applies the reference and the hidden tests, and runs `command`."""

    class TestRunner(Agent):
        name = NAME
        paid = False
        costless = True
        needs_sandbox = False
        has_unknown_needs = False
        needs_reference = True

        def run(self, job: Job) -> AgentResult:
            assert job.workspace
            assert job.workspace.reference
            job.workspace.apply(job.workspace.reference)
            if verify.tests_patch:
                job.workspace.apply_patch(verify.tests_patch)
            access = Access(hosts=job.sandbox.spec.allow_hosts)
            with OutputFile(job.output / OUTPUT, job.redactor) as output:
                for code in (*verify.setup, command):
                    shell = Command(["sh", "-c", code], stdout=output, stderr=output, access=access)
                    ended = job.sandbox.run(shell, job.deadline)
                    if not ended.ok:
                        break
            return AgentResult(output.tail(), exit_code=ended.code, timed_out=ended.timed_out)

    return TestRunner
