"""Messages name their remedies as options of the command line. This rewords them for someone in Prefect's UI."""

import re
from collections.abc import Callable
from dataclasses import fields

from ..tasks.build.recipe import Recipe

_BUILD_SECTIONS = {field.name for field in fields(Recipe)} - {"compute"}
_VALUE = r"[^\s,;`]*[^\s,;.`]"
_SWITCH = "(allow-shrink|refit-concepts|verify|skip-trained)"
# A command that no deployment stands in for is still to be typed, so its options stay.
_OTHER_COMMAND = re.compile(r"(capmill (?!build|train)[a-z]+(?: [^\s-]\S*)?(?: --[a-z-]+(?: [^\s-]\S*)?)+)")


def _switch(option: str) -> str:
    field = option.replace("-", "_")
    also = ", or with allow_shrink = true in capmill.toml" if field == "allow_shrink" else ""
    return f"{field} turned on in the form of a custom run{also}"


def _setting(key: str, value: str, while_training: bool) -> str:
    section = key.partition(".")[0]
    table = "settings" if section in _BUILD_SECTIONS or (section == "compute" and not while_training) else "train"
    is_toml = re.fullmatch(r"true|false|[\d.]+|[\"'\[].*", value)
    written = value if is_toml else f'"{value}"'
    return f"{table}.{key} = {written} in capmill.toml"


def for_deployment(message: str, while_training: bool = False) -> str:
    """`while_training` says which table of capmill.toml a `compute.` setting belongs in."""
    rules: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
        (r"(?: with)?: capmill build SOURCE --store .*", " by running build-features"),
        (r" with: capmill train \S+ --store DIR", " by running train"),
        (r"Run: capmill build --store DIR", "Build with"),
        (r"--stages concepts (?=--refit-concepts)", ""),
        (r"`capmill build --verify`", "a build with --verify"),
        (r"`capmill build`", "the next build"),
        (rf"([Aa])dd --{_SWITCH}", lambda m: f"{'R' if m[1] == 'A' else 'r'}un again with {_switch(m[2])}"),
        (rf"--{_SWITCH}", lambda m: _switch(m[1])),
        (rf"(?:--set |(?<=or )(?=\w+\.\w+=))([\w.]+)=({_VALUE})", lambda m: _setting(m[1], m[2], while_training)),
        (rf"(dd) --code ({_VALUE})", r'\1 code = ["\2"] to the dataset in capmill.toml'),
        (rf"--recipe ({_VALUE})", r'recipe = "\1" in capmill.toml'),
        (r"(among|out of) --stages", r"\1 the stages in capmill.toml"),
        (r"--stages ([\w,]*\w)", r"\1 among the stages in capmill.toml"),
        (r"(another|new) --(name|split)\b", r"\1 \2 in the form"),
        (r"--(name|split|store|on|where|checkpoint|metrics|preset)\b(?: [A-Z]+\b)?", r"the form's \1"),
        (r"run the command again", "start another run"),
    ]
    parts = _OTHER_COMMAND.split(message)
    for pattern, replacement in rules:
        # An option follows a space or a quote, whereas a file's name may hold two dashes anywhere.
        guarded = re.compile(pattern.replace("--", r"(?<![\w/-])--"))
        parts[::2] = [guarded.sub(replacement, part) for part in parts[::2]]
    return "".join(parts)
