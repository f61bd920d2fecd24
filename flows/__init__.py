"""Prefect flows, deployments and recipes: wiring only."""

import logging
import os

LOOPBACK = ("127.0.0.1", "localhost")
# Prefect reads these once, on import. A user who sets them otherwise is obeyed.
QUIET_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
for _name, _value in QUIET_ENVIRONMENT.items():
    os.environ.setdefault(_name, _value)
logging.getLogger("capmill").setLevel(logging.INFO)


def _keep_loopback_from_proxies() -> None:
    """Prefect's clients, for HTTP and for WebSockets, send everything to a proxy unless `NO_PROXY` spares it."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ):
        return
    spared = os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")).replace(",", " ").split()
    if spared != ["*"]:
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(dict.fromkeys([*spared, *LOOPBACK]))))


_keep_loopback_from_proxies()
