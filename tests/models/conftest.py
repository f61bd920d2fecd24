import importlib.util
import os

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("detectron2") and importlib.util.find_spec("detectron2") is None:
        stop = pytest.fail if os.environ.get("CAPMILL_REQUIRE_DETECTRON2") == "1" else pytest.skip
        stop("detectron2 is not installed: `make install-paper` builds its environment")
