"""Finds Java and the official programs, and runs them so that none outlives its caller."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from .errors import MetricError

# The programs read and print numbers and text in Java's default locale and encoding.
PLAIN_LOCALE = ("-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
VERSION_SECONDS = 120
# Leads Java's process group and kills it, itself included, once its input closes. The system closes that
# pipe however the caller ends, even by SIGKILL.
WATCHDOG = "import os, sys; sys.stdin.read(); os.killpg(0, 9)"


def find_jar(metric: str, relative: str) -> Path:
    """A program that the pycocoevalcap package carries."""
    spec = find_spec("pycocoevalcap")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (jar := Path(folder, relative)).is_file():
            return jar
    raise MetricError(f"{metric} runs the official program from pycocoevalcap: pip install 'capmill[java]'")


def find_java(metric: str) -> str:
    named = os.environ.get("CAPMILL_JAVA")
    if java := shutil.which(named or "java"):
        return java
    cause = f"CAPMILL_JAVA names {named}, which is not a program" if named else "there is no java on the PATH"
    raise MetricError(f"{metric} needs Java, but {cause}. Install Java, or set CAPMILL_JAVA to its bin/java.")


def java_version(metric: str) -> int:
    """The major version: 8 for "1.8.0_292", 17 for "17.0.15"."""
    text = "\n".join(run_java(metric, ["-version"], "", VERSION_SECONDS))
    if match := re.search(r'version "(?:1\.)?(\d+)', text):
        return int(match[1])
    raise MetricError(f"{find_java(metric)} does not report a Java version. Set CAPMILL_JAVA to a bin/java.")


def run_java(metric: str, arguments: Sequence[str], text: str, seconds: float) -> tuple[str, str]:
    """Feeds `text` to Java, and returns its standard output and standard error."""
    limit = _time_limit(seconds)
    with _started([find_java(metric), *PLAIN_LOCALE, *arguments]) as process:
        try:
            streams = process.communicate(text.encode(errors="replace"), limit)
        except subprocess.TimeoutExpired:
            raise MetricError(
                f"{metric}'s Java process did not finish in {limit:g} s and was stopped. "
                "If the machine is only slow, set CAPMILL_JAVA_TIMEOUT to more seconds."
            ) from None
    output, log = (stream.decode(errors="replace") for stream in streams)
    if process.returncode:
        raise MetricError(
            f"{metric}'s Java process died with status {process.returncode}: {_reason(log or output)}. "
            "Check that there is enough free memory, or name another Java with CAPMILL_JAVA."
        )
    return output, log


def _time_limit(default: float) -> float:
    setting = os.environ.get("CAPMILL_JAVA_TIMEOUT")
    if setting and not re.fullmatch(r"\d{1,6}(\.\d+)?", setting):
        raise MetricError(f"CAPMILL_JAVA_TIMEOUT is {setting!r}. Set it to a number of seconds, such as 3600.")
    return float(setting or default)


def _reason(log: str) -> str:
    """The end of a log, without stack frames."""
    lines = [line for line in log.splitlines() if line.strip() and not line[0].isspace()]
    return " ".join(lines[-2:])[-300:].rstrip(".") or "it gave no reason"


@contextmanager
def _started(command: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    pipe = subprocess.PIPE
    with _process_group() as group:
        try:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=group)
        except OSError as error:
            raise MetricError(
                f"Cannot start {command[0]}: {error.strerror}. Name another Java with CAPMILL_JAVA."
            ) from error
        with process:
            try:
                yield process
            finally:
                process.kill()


@contextmanager
def _process_group() -> Iterator[int | None]:
    """A group that is killed on leaving. It also catches a Java that a wrapper script started."""
    if os.name != "posix":
        yield None
        return
    command = [sys.executable, "-I", "-S", "-c", WATCHDOG]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as watchdog:
        yield watchdog.pid
