"""What is being held, drained or deferred now."""

from dataclasses import dataclass
from datetime import datetime

from podsteward.app.ops.facts import Facts
from podsteward.core.account import Account
from podsteward.core.objects import EPOCH
from podsteward.features.gang.rules.account import account_of_group


@dataclass(frozen=True, slots=True)
class Wait:
    namespace: str
    subject: str  # As `explain` takes it.
    account: Account


def waits(facts: Facts, now: datetime) -> list[Wait]:
    """The longest first."""
    found = [
        Wait(pod.namespace, f"pod/{pod.name}", account)
        for pod in facts.pods
        for account in facts.accounts(pod, now)
    ]
    found += [
        Wait(group.namespace, f"podgroup/{group.name}", account_of_group(group))
        for group in facts.groups
        if facts.config.gang.mode_in(group.namespace) == "enforce"
    ]
    return sorted(
        (each for each in found if each.account.waiting_for),
        key=lambda each: (each.account.since or EPOCH, each.namespace, each.subject),
    )
