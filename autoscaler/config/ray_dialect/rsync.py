"""Converts rsync's exclude patterns to .gitignore patterns."""

import re

_MOST_EXPANSIONS = 4  # each doubles the patterns


def as_gitignore(excludes: list[str]) -> list[str]:
    rules: list[tuple[bool, str]] = []
    for written in excludes:
        if written == "!":
            rules.clear()
        elif pattern := re.sub(r"^[+-] ", "", written):
            rules.append((written.startswith("+ "), pattern))
    if any(is_kept for is_kept, _ in rules):
        rules.reverse()  # the first match decides for rsync, and the last for git
    lines = ["!" * is_kept + line for is_kept, pattern in rules for line in _translated(pattern)]
    return list(dict.fromkeys(reversed(lines)))[::-1]


def _translated(pattern: str) -> list[str]:
    if not re.search(r"[*?[]", pattern):
        pattern = pattern.replace("\\", "\\\\")  # without a wildcard, rsync takes a backslash as itself
    if pattern.endswith("/***"):
        return [*_translated(pattern.removesuffix("***")), *_translated(pattern.removesuffix("*"))]
    return [_escaped(_unanchored(each)) for each in _whole_double_stars(re.sub(r"\*{3,}", "**", pattern))]


def _whole_double_stars(pattern: str, left: int = _MOST_EXPANSIONS) -> list[str]:
    """For rsync `**` crosses folders anywhere, and for git only between slashes."""
    found = re.search(r"(?<=[^/])\*\*|\*\*(?=[^/])", pattern)
    if not found or not left:
        return [pattern]
    before, after = pattern[: found.start()], pattern[found.end() :]
    crossing = "*/**/*" if before[-1:] not in ("", "/") else "**/*"
    return [each for middle in ("*", crossing) for each in _whole_double_stars(before + middle + after, left - 1)]


def _unanchored(pattern: str) -> str:
    """For git, a slash in the middle ties a pattern to the top folder."""
    return f"**/{pattern}" if "/" in pattern.rstrip("/") and not pattern.startswith(("/", "**/")) else pattern


def _escaped(pattern: str) -> str:
    return re.sub(r"^[!# ]|(?<!\\) $", r"\\\g<0>", pattern)
