import fcntl
import subprocess
import sys
import time

import pytest

from capmill.metrics import MetricError, check_available, score
from capmill.metrics.java import java_version


def meteor():
    return score(["a dog"], [["a dog"]], ["meteor"])


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail(f"never true: {condition}")


class HungJava:
    """A wrapper and its child, which hold a lock on a file for as long as either lives."""

    def __init__(self, install, folder):
        self.lock, self.ready = folder / "lock", folder / "ready"
        install(
            f"import fcntl, time\nlock = open({str(self.lock)!r}, 'w')\nfcntl.flock(lock, fcntl.LOCK_EX)\n"
            f"os.fork() or open({str(self.ready)!r}, 'w')\ntime.sleep(300)"
        )

    def gone(self):
        with self.lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True


@pytest.mark.parametrize("metric", ["meteor", "spice"])
def test_missing_java_is_an_error_with_the_remedy(metric, monkeypatch, official_package):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MetricError, match=r"no java on the PATH\. Install Java"):
        check_available(["bleu", metric])


@pytest.mark.parametrize("metric", ["meteor", "spice"])
def test_a_missing_extra_is_an_error_with_the_remedy(metric, monkeypatch):
    monkeypatch.setattr("capmill.metrics.java.find_spec", lambda name: None)
    with pytest.raises(MetricError, match=r"pip install 'capmill\[java\]'"):
        check_available([metric])


@pytest.mark.parametrize(("text", "major"), [("1.8.0_292", 8), ("11.0.2", 11), ("21", 21)])
def test_versions_are_read(text, major, stand_in_java):
    stand_in_java("", version=text)
    assert java_version("SPICE") == major


def test_a_killed_process_is_an_error(stand_in_java):
    stand_in_java("os.kill(os.getpid(), 9)")
    with pytest.raises(MetricError, match="died with status -9"):
        meteor()


def test_real_java_out_of_memory_is_an_error(java, monkeypatch):
    monkeypatch.setenv("_JAVA_OPTIONS", "-Xmx16m")
    with pytest.raises(MetricError, match=r"died with status 1: .*OutOfMemoryError"):
        meteor()


def test_a_hung_process_is_an_error_and_is_stopped(stand_in_java, tmp_path, monkeypatch):
    hung = HungJava(stand_in_java, tmp_path)
    monkeypatch.setenv("CAPMILL_JAVA_TIMEOUT", "2")
    with pytest.raises(MetricError, match="did not finish in 2 s"):
        meteor()
    assert hung.ready.exists()
    wait_until(hung.gone)


@pytest.mark.parametrize("signal", [2, 9], ids=["interrupted", "killed"])
def test_java_ends_with_its_caller(signal, stand_in_java, tmp_path):
    hung = HungJava(stand_in_java, tmp_path)
    code = (
        "import signal, capmill.metrics as m; signal.signal(2, signal.default_int_handler);"
        "m.score(['a'], [['a']], ['meteor'])"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as caller:
        wait_until(hung.ready.exists)
        assert not hung.gone()
        caller.send_signal(signal)
    wait_until(hung.gone)


@pytest.mark.parametrize(("name", "value"), [("CAPMILL_JAVA_TIMEOUT", "1h"), ("CAPMILL_JAVA", "/no/java")])
def test_bad_settings_are_named(name, value, stand_in_java, monkeypatch):
    stand_in_java("")
    monkeypatch.setenv(name, value)
    with pytest.raises(MetricError, match=f"{name} .*{value}"):
        meteor()
