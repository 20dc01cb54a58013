"""Sends each alert to the addresses that have not received it."""

import logging
import tomllib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from basketry.alerts.delivery import Address, deliver_alerts, resolve_addresses
from basketry.alerts.history import AlertHistory, open_history
from basketry.alerts.messages import Alert
from basketry.config.loader import load_config
from basketry.config.schema import AlertSettings, Config
from basketry.errors import BasketryError
from basketry.options import get_default_config_path

logger = logging.getLogger(__name__)

type AlertFinder = Callable[[Config, AlertHistory], list[Alert]]
"""Returns the alerts about conditions that currently hold. It may update the history."""


@dataclass(frozen=True)
class Notifier:
    """The `[alerts]` section, with the rest of its config if that is valid."""

    settings: AlertSettings
    location: str
    """The path of the workspace, or of an invalid config."""
    config: Config | None = None

    @classmethod
    def from_config_path(cls, path: str | Path | None) -> Self:
        """Loads `[alerts]` even if another section is invalid, since that fails a night too."""
        try:
            config = load_config(path)
        except BasketryError:
            config_path = Path(path or get_default_config_path()).absolute()
            try:
                values = tomllib.loads(config_path.read_text(encoding="utf-8-sig"))
                return cls(AlertSettings.model_validate(values.get("alerts", {})), str(config_path))
            except OSError, ValueError:
                return cls(AlertSettings(), str(config_path))
        return cls(config.alerts, config.workspace, config)

    def send_alerts(self, alerts: Sequence[Alert], finders: Sequence[AlertFinder] = ()) -> None:
        """Sends `alerts` and those of `finders`. A failure is logged, and never raised."""
        if not self.settings.urls:
            return
        try:
            with open_history(self.config) as history:
                all_alerts = [*alerts, *self._find_alerts(finders, history)]
                errors = self.deliver_new_alerts(all_alerts, history)
        except Exception as error:
            logger.warning("Alerts cannot be sent (%s).", type(error).__name__)
            return
        for label, cause in errors.items():
            if cause:
                logger.warning("An alert was not delivered to %s: %s.", label, cause)

    def deliver_new_alerts(
        self, alerts: Sequence[Alert], history: AlertHistory
    ) -> dict[str, str | None]:
        """Sends to all addresses concurrently what `history` lacks, and records the deliveries.

        Returns, by the label of each address, the cause of its failure or None.
        """

        def deliver_to_address(address: Address) -> str | None:
            pending = []
            for alert in alerts:
                if history.is_delivered(address.label, alert):
                    history.record_delivery(address.label, alert)  # Its implied keys may be new.
                else:
                    pending.append(alert)
            if not pending:
                return None
            result = deliver_alerts(address, pending, self.location, self.settings.timeout_seconds)
            for alert in pending[: result.delivered_count]:
                history.record_delivery(address.label, alert)
            return result.error

        addresses = resolve_addresses(self.settings)
        with ThreadPoolExecutor(len(addresses)) as executor:
            errors = executor.map(deliver_to_address, addresses)
        return {address.label: error for address, error in zip(addresses, errors, strict=True)}

    def _find_alerts(self, finders: Sequence[AlertFinder], history: AlertHistory) -> list[Alert]:
        if self.config is None:
            return []
        alerts = []
        for find_alerts in finders:
            try:
                alerts += find_alerts(self.config, history)
            except Exception as error:
                logger.warning(
                    "The alert check %s failed (%s).", find_alerts.__name__, type(error).__name__
                )
        return alerts
