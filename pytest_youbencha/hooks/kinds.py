"""The hooks that a suite may name."""

from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.hooks.database import Database
from pytest_youbencha.hooks.script import Script
from pytest_youbencha.hooks.webhook import Webhook

PRE_EXECUTION: dict[str, type[Hook]] = {"script": Script}
POST_EVALUATION: dict[str, type[Hook]] = {
    "script": Script,
    "database": Database,
    "webhook": Webhook,
}
