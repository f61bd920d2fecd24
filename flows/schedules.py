"""A deployment's schedules. capmill.toml sets them when its own changes; in between they belong to the operator."""

import logging

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule

from .project import Dataset
from .registry import Registration

log = logging.getLogger(__name__)


def set_schedules(
    client: SyncPrefectClient, deployment: DeploymentResponse, dataset: Dataset, before: Registration | None
) -> bool:
    """Returns whether capmill.toml has by now given the deployment a schedule."""
    unchanged = before is not None and (before.schedule, before.timezone) == (dataset.schedule, dataset.timezone)
    if before and unchanged and (before.was_scheduled or deployment.schedules):
        return True
    # Otherwise the file's schedule is new, or the source has appeared, and with it the nightly default.
    wanted = dataset.timetable()
    why = "its schedule in capmill.toml has changed" if before else "this server had no record of its capmill.toml"
    remove_schedules(client, deployment, why)
    if wanted:
        client.create_deployment_schedules(deployment.id, [DeploymentScheduleCreate.from_schedule(wanted)])
    return wanted is not None


def remove_schedules(client: SyncPrefectClient, deployment: DeploymentResponse, why: str) -> None:
    if deployment.schedules:
        removed = "; ".join(map(_described, deployment.schedules))
        log.warning("%s: %s, so its earlier schedules are removed (%s)", deployment.name, why, removed)
    for schedule in deployment.schedules:
        client.delete_deployment_schedule(deployment.id, schedule.id)


def describe_schedules(deployment: DeploymentResponse) -> str:
    """Such as `0 3 * * *; every 600 s (paused)`."""
    described = []
    for schedule in deployment.schedules:
        is_paused = deployment.paused or not schedule.active
        described.append(f"{_described(schedule)} (paused)" if is_paused else _described(schedule))
    return "; ".join(sorted(described)) or "off"


def _described(schedule: DeploymentSchedule) -> str:
    when = schedule.schedule
    if isinstance(when, IntervalSchedule):
        return f"every {when.interval.total_seconds():,.0f} s"
    rule = when.cron if isinstance(when, CronSchedule) else " ".join(getattr(when, "rrule", "never").split())
    zone = getattr(when, "timezone", None)
    return rule if zone in (None, "UTC") else f"{rule} {zone}"
