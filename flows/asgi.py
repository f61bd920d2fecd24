"""Our Prefect server's process. It ends when its standard input closes, so it never outlives its parent."""

import gc
import os
import shutil
import sys
import threading
import time

import uvicorn
from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from . import LOOPBACK
from .process import own_origins

_SECONDS_TO_STOP = 5


def only_from(origins: list[str], app: ASGIApp) -> ASGIApp:
    """CORS only hides an answer from another site's page, and browsers do not apply it to WebSockets at all."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or Headers(scope=scope).get("origin") in (None, *origins):
            await app(scope, receive, send)
        else:
            refusal = PlainTextResponse("Invalid origin header", 403) if scope["type"] == "http" else WebSocketClose()
            await refusal(scope, receive, send)

    return guarded


def _stop_with_parent(server: uvicorn.Server, private: bool) -> None:
    while os.read(0, 1):
        pass
    if private:
        shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
    else:
        server.should_exit = True
        time.sleep(_SECONDS_TO_STOP)
    os._exit(0)


def main(port: int, private: bool) -> None:
    # Searching Prefect's many new objects for garbage would be a quarter of the start.
    gc.disable()
    from prefect.server.api.server import create_app

    # A page can point its own name at 127.0.0.1 and so count as the same origin. Its Host header gives it away.
    app = TrustedHostMiddleware(only_from(own_origins(port), create_app()), LOOPBACK)
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="error", timeout_graceful_shutdown=2))
    threading.Thread(target=_stop_with_parent, args=(server, private), daemon=True).start()
    server.run()


if __name__ == "__main__":
    main(int(sys.argv[1]), "--private" in sys.argv)
