"""The child process of `delivery.deliver_alerts`, and the only module that imports Apprise.

It reads {"url", "messages"} from stdin. For each message it writes one line of JSON: null after a
delivery, or else a cause that contains no part of the URL, after which it exits.
"""

import json
import re
import sys
from contextlib import redirect_stdout
from typing import Any
from urllib.parse import urlsplit

from apprise import Apprise, NotifyBase, NotifyFormat
from apprise.plugins.custom_json import NotifyJSON

SENDER_TIMEOUT_SECONDS = 600
"""Replaces Apprise's 4 s for a plain webhook, so that the parent's timeout is the one to apply."""


def create_service(url: str) -> NotifyBase | None:
    """Returns the service of an Apprise URL or a webhook URL, or None if `url` is invalid."""
    # Apprise recognizes the native webhook URLs of Slack, Teams, Discord and others.
    if service := Apprise.instantiate(url):
        return service
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        return None
    webhook = NotifyJSON(  # type: ignore[no-untyped-call]
        host=f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname,
        port=port,
        secure=parts.scheme == "https",
        user=parts.username,
        password=parts.password,
        rto=SENDER_TIMEOUT_SECONDS,
        # A redirected POST becomes a GET, which would succeed without the message.
        redirect=False,
    )
    # A json:// URL would have its query parsed as Apprise's options, which breaks signed URLs.
    webhook.fullpath = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return webhook


def send_message(service: NotifyBase | None, message: dict[str, Any]) -> str | None:
    """Returns None if `service` accepts `message`, or else the cause."""
    if service is None:
        return "it is not a valid Apprise URL or http(s) URL"
    # With a declared format, Apprise escapes the text for services that render HTML or Markdown.
    if result := Apprise(service).notify(**message, body_format=NotifyFormat.TEXT):
        return None
    log_text = " ".join(entry.message for entry in result.logs())
    if status := re.search(r"\berror=([1-5]\d\d)\b", log_text):
        return f"the server answered with HTTP status {status[1]}"
    return "the server is unreachable, or refused the message"


def main() -> None:
    """Sends the messages on stdin, and reports each outcome on stdout."""
    request, output = json.load(sys.stdin), sys.stdout
    with redirect_stdout(sys.stderr):
        service = create_service(request["url"])
        for message in request["messages"]:
            error = send_message(service, message)
            print(json.dumps(error), file=output, flush=True)
            if error:
                return


if __name__ == "__main__":
    main()
