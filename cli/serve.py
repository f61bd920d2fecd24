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

    datasets = _datasets(config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with lasting_server(Path.cwd(), port) as url:

        def announce() -> None:
            rows = [[f"build-features/{name}", d.source, d.store, d.schedule or "off"] for name, d in datasets.items()]
            print_table(["deployment", "source", "store", "schedule"], rows)
            print(f"\nServing. The UI is at {url.removesuffix('/api')}. In another shell, in this folder:")
            print("  prefect deployment run build-features/coco --watch")
            sys.stdout.flush()

        serve_datasets(datasets, announce)


def deploy(
    pool: Annotated[str, typer.Option(help="The work pool for builds.")],
    gpu_pool: Annotated[str | None, typer.Option(help="The pool for training. Default: the same.")] = None,
    config: ConfigOption = None,
) -> None:
    """Register each dataset's deployments on work pools of the configured Prefect server."""
    from ..flows.deployments import deploy_datasets
    from ..flows.server import answers, configured_url

    if not (url := configured_url()) or not answers(url):
        raise DataError(f"No Prefect server answers at PREFECT_API_URL ({url or 'unset'}). Set it to yours")
    print(*deploy_datasets(_datasets(config), pool, gpu_pool), sep="\n")


def _datasets(config: Path | None) -> dict:
    from ..flows.project import read_project

    if config is not None and not config.is_file():
        raise DataError(f"There is no file {config}")
    return read_project((config or Path("capmill.toml")).resolve())
