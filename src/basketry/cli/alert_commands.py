"""Handler of `basketry alert-test`."""

from basketry.alerts.history import AlertHistory
from basketry.alerts.messages import Alert
from basketry.alerts.notifier import Notifier
from basketry.config.schema import Config
from basketry.console import print_line
from basketry.errors import BasketryError


def handle_alert_test(config: Config) -> None:
    """Sends a test alert to each address, and raises `BasketryError` if one does not accept it."""
    if not config.alerts.urls:
        raise BasketryError(
            'The config has no alert address. Add [alerts] with urls = ["env:BASKETRY_ALERT_URL"].'
        )
    alert = Alert("test", "info", "test alert", ["This address receives basketry's alerts."])
    notifier = Notifier(config.alerts, config.workspace)
    errors = notifier.deliver_new_alerts([alert], AlertHistory())
    failures = []
    for label, error in errors.items():
        if error:
            failures.append(f"Not delivered to {label}: {error}.")
        else:
            print_line(f"Delivered to {label}.")
    if failures:
        raise BasketryError("\n".join(failures))
