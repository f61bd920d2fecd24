"""Prefect flows, deployments and recipes: wiring only."""

import logging
import os

# Prefect reads these once, on import. A user who sets them otherwise is obeyed.
QUIET_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
for _name, _value in QUIET_ENVIRONMENT.items():
    os.environ.setdefault(_name, _value)
os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "capmill")
os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")
logging.getLogger("capmill").setLevel(logging.INFO)
