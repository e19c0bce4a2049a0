"""Warnings about a config's commands, packages and images: unsupported versions, moving tags and AWS keys."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from autoscaler.config.cluster import Config
from autoscaler.model.errors import KeyPath

_IMAGE_KEYS = ("image", "head_image", "worker_image")
_NUMBER = r"\d{1,9}(?:\.\d{1,9}){0,3}"
_CLAUSE = rf"(?:[=~!<>]=|[=<>]) ?{_NUMBER}(?:\.\*|\.?(?:dev|rc|post|a|b)\d{{1,9}})?"
_AWS_KEY = re.compile(
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|(?i:aws_secret_access_key)[\s=:\"']{1,8}[A-Za-z0-9/+]{40}(?![\w/+.-])"
)


@dataclass(frozen=True)
class Release:
    """How an engine's releases are named. The first two are regular expressions."""

    packages: str
    images: str  # those whose tags are its versions
    supported: str  # a version specifier
    tested: str = ""  # a narrower one, if the versions beyond it run all the same


def unsupported_pins(config: Config, release: Release) -> list[str]:
    installs = [(at, text) for at, text in _commands(config) if re.search(r"\b(install|add)\b", text)]
    installs += [(("packages",), line) for line in config.settings.packages]
    pins = [(at, *pin) for at, text in installs for pin in _package_pins(text, release.packages)]
    if release.images:
        for at, text in (*_images(config), *_commands(config)):
            pins += [
                (at, each[0], f"=={each[1]}") for each in re.finditer(rf"\b(?:{release.images}):({_NUMBER})", text)
            ]
    found = []
    for at, pin, specifier in pins:
        if not _overlap(specifier, release.supported):
            found.append((at, f"{pin} is not supported; the engine needs a version {release.supported}"))
        elif release.tested and not _overlap(specifier, release.tested):
            found.append((at, f"{pin} is not among the versions that were tested, which are {release.tested}"))
    return _located(config, found)


def moving_images(config: Config) -> list[str]:
    named = [(at, text.strip()) for at, text in _images(config) if text.strip()]
    for at, text in _commands(config):
        if re.search(r"\b(docker|podman)\b", text):
            named += [(at, word) for word in re.findall(r"[\w./:@-]+", text) if ":" in word.rpartition("/")[2]]
    why = "names no fixed version, so a node that boots later may not match the head; use a tag with a fixed version"
    return _located(config, ((at, f"{image} {why}") for at, image in named if _is_moving(image)))


def exposed_keys(config: Config) -> list[str]:
    message = "has an AWS key, which anyone who can see the instances could read; give the nodes an instance profile"
    return [config.document.located(message, at) for at, text in _commands(config) if _AWS_KEY.search(text)]


def _package_pins(text: str, names: str) -> Iterator[tuple[str, str]]:
    """Each as a message shows it, and as a version specifier."""
    pattern = rf"""(?i)(?<![\w./-])({names})(?:\[[\w, -]*\])?["']? ?({_CLAUSE}(?:, ?{_CLAUSE})*)"""
    for name, written in re.findall(pattern, text):
        clauses = written.replace(" ", "")
        # conda's single sign means any version that starts so.
        yield name + clauses, re.sub(rf"^=({_NUMBER})(?:\.\*)?$", r"==\1.*", clauses)
    for wheel in re.finditer(rf"(?<![\w.-])(?:{names})-({_NUMBER}[\w.]*)(?=-[\w.-]{{1,100}}\.whl)", text):
        yield wheel[0], f"=={wheel[1]}"


def _overlap(written: str, supported: str) -> bool:
    """If any version meets both, then so does one at or just after a bound of either."""
    try:
        both = SpecifierSet(written) & SpecifierSet(supported)
    except InvalidSpecifier:
        return True
    bounds = [clause.version.removesuffix(".*") for clause in both]
    after = [f"{number}.0.0.1" for bound in bounds for number in re.findall(f"^{_NUMBER}", bound)]
    return any(both.contains(version, prereleases=True) for version in (*bounds, *after))


def _is_moving(image: str) -> bool:
    tag = image.rpartition("/")[2].partition(":")[2] or "latest"
    return "@" not in image and "$" not in image and bool(re.match(r"(latest|nightly|master|main)(?!\w|\.)", tag))


def _commands(config: Config) -> Iterator[tuple[KeyPath, str]]:
    for at, key, text in _texts(config.document.data, (), ""):
        if key.endswith(("_commands", "run_options")) or key in ("UserData", "command"):
            yield at, text


def _images(config: Config) -> Iterator[tuple[KeyPath, str]]:
    for at, key, text in _texts(config.document.data, (), ""):
        if key in _IMAGE_KEYS and at[-2:-1] == ("docker",):
            yield at, text


def _texts(value: object, at: KeyPath, key: str) -> Iterator[tuple[KeyPath, str, str]]:
    if isinstance(value, str):
        yield at, key, value
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            if at or not str(name).startswith("x-"):
                yield from _texts(inner, (*at, str(name)), str(name))
    elif isinstance(value, list | tuple):
        for index, inner in enumerate(value):
            yield from _texts(inner, (*at, index), key)


def _located(config: Config, found: Iterable[tuple[KeyPath, str]]) -> list[str]:
    """Each message once, at its first place."""
    first: dict[str, KeyPath] = {}
    for at, message in found:
        first.setdefault(message, at)
    return [config.document.located(message, at) for message, at in first.items()]
