"""Our Prefect server's process. It ends when its standard input closes, so it never outlives its parent."""

import os
import signal
import sys
import threading

import uvicorn
from prefect.server.api.server import create_app
from starlette.middleware.trustedhost import TrustedHostMiddleware

_SECONDS_TO_STOP = 5


def _stop_with_parent(server: uvicorn.Server) -> None:
    while os.read(0, 1):
        pass
    server.should_exit = True
    threading.Event().wait(_SECONDS_TO_STOP)
    os.kill(os.getpid(), signal.SIGTERM)
    os._exit(0)


def main(port: int) -> None:
    # A page can point its own name at 127.0.0.1 and so count as the same origin. Its Host header gives it away.
    app = TrustedHostMiddleware(create_app(final=True), ["127.0.0.1", "localhost"])
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="error", timeout_graceful_shutdown=2))
    threading.Thread(target=_stop_with_parent, args=(server,), daemon=True).start()
    server.run()


if __name__ == "__main__":
    main(int(sys.argv[1]))
