"""Delivers alerts, through one child process per address.

The child's output is discarded, so Apprise's and urllib3's log messages, which quote URLs, reach
no log. It is killed at the timeout, which a thread that waits on a slow server cannot be.
"""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from basketry.alerts.messages import Alert
from basketry.config.schema import ENVIRONMENT_PREFIX, AlertSettings
from basketry.text import sanitize_text


@dataclass(frozen=True)
class Address:
    """An entry of `alerts.urls`."""

    label: str
    """Names the entry in messages, and contains no secret."""
    url: str = field(repr=False)
    """Empty if the entry names an environment variable that is not set."""


@dataclass(frozen=True)
class DeliveryResult:
    """How many alerts an address has accepted, in order, and why it did not accept the rest."""

    delivered_count: int
    error: str | None


def resolve_addresses(settings: AlertSettings) -> list[Address]:
    """Returns the addresses of `settings.urls`, with environment variables substituted."""
    addresses = []
    for index, entry in enumerate(url.get_secret_value() for url in settings.urls):
        if entry.startswith(ENVIRONMENT_PREFIX):
            url = os.environ.get(entry.removeprefix(ENVIRONMENT_PREFIX), "")
            addresses.append(Address(f"alerts.urls[{index}] ({entry})", url.strip()))
        else:
            addresses.append(Address(f"alerts.urls[{index}]", entry))
    return addresses


def deliver_alerts(
    address: Address, alerts: Sequence[Alert], location: str, timeout_seconds: float
) -> DeliveryResult:
    """Sends `alerts` to `address` until one fails or `timeout_seconds` have passed in total.

    `location` is the path of the workspace or the config, which each message ends with.
    """
    if not address.url:
        return DeliveryResult(0, "the environment variable is not set")
    footer = f"From {location} on {socket.gethostname()}"
    messages = [
        {
            "title": f"basketry: {alert.title}",
            "body": "\n".join(map(sanitize_text, [*alert.lines, footer])),
            "notify_type": alert.severity,
        }
        for alert in alerts
    ]
    error: str | None = "the sending process failed"
    try:
        # The URL goes to stdin, because other users can read a process's arguments.
        output = subprocess.run(
            [sys.executable, "-P", "-m", "basketry.alerts.sender"],
            input=json.dumps({"url": address.url, "messages": messages}).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=timeout_seconds,
        ).stdout
    except subprocess.TimeoutExpired as timeout:
        output = timeout.stdout or b""
        error = f"no response within {timeout_seconds:g} s (alerts.timeout_seconds)"
    except OSError:
        output = b""
    outcomes = [json.loads(line) for line in output.splitlines()]
    delivered_count = outcomes.count(None)
    if delivered_count == len(alerts):
        return DeliveryResult(delivered_count, None)
    return DeliveryResult(delivered_count, next(filter(None, outcomes), error))
