"""`serve` and `deploy`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..storage.errors import DataError
from .tables import print_table

ConfigOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Default: capmill.toml, if there is one.")]


def serve(
    config: ConfigOption = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="For our own server. Default: 4200.")] = None,
) -> None:
    """Start a Prefect server on loopback, or join the configured one, and serve each dataset's deployments."""
    from ..flows.deployments import serve_datasets
    from ..flows.server import lasting_server

    path, datasets = _project(config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with lasting_server(Path.cwd(), port) as url:

        def announce(schedules: dict[str, str]) -> None:
            rows = [[f"build-features/{name}", d.source, d.store, schedules[name]] for name, d in datasets.items()]
            print_table(["deployment", "source", "store", "schedule"], rows)
            print(f"\nServing. The UI is at {url.removesuffix('/api')}. In another shell, in this folder:")
            print("  prefect deployment run build-features/coco --watch")
            sys.stdout.flush()

        serve_datasets(path, datasets, announce)


def deploy(
    pool: Annotated[str, typer.Option(help="The work pool for builds.")],
    gpu_pool: Annotated[str | None, typer.Option(help="The pool for training. Default: the same.")] = None,
    config: ConfigOption = None,
) -> None:
    """Register each dataset's deployments on work pools of the configured Prefect server."""
    from ..flows.deployments import deploy_datasets
    from ..flows.server import configured_url, explaining_failures, why_silent

    url = configured_url()
    why = why_silent(url) if url else "it is unset"
    if why or not url:
        raise DataError(f"No Prefect server answers at PREFECT_API_URL {url or ''} ({why}). Set it to yours")
    with explaining_failures(url):
        print(*deploy_datasets(*_project(config), pool, gpu_pool), sep="\n")


def _project(config: Path | None) -> tuple[Path, dict]:
    from ..flows.project import read_project

    if config is not None and not config.is_file():
        raise DataError(f"There is no file {config}")
    path = (config or Path("capmill.toml")).resolve()
    return path, read_project(path)
