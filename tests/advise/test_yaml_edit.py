import json

import pytest
import yaml

from autoscaler.advise.yaml_edit import data_of, edited


def with_value(text, path, value):
    wanted = section = data_of(text)
    *parents, last = path
    for key in parents:
        section[key] = {} if section[key] is None else section[key]
        section = section[key]
    if last == "+":
        section.append(value)
    else:
        section[last] = value
    return edited(text, wanted)


@pytest.mark.parametrize(
    ("text", "path", "value", "expected"),
    [
        ("# é 🙂\na: 5m  # why\nb: 1\n", "a", "2m", "# é 🙂\na: 2m  # why\nb: 1\n"),
        ("a: 1  # one\n# types\nt:\n  x: 1\n", "b", 2, "a: 1  # one\nb: 2\n# types\nt:\n  x: 1\n"),
        ("t:\n    x: {p: 1,}  # c\n", "txm", 2, "t:\n    x: {p: 1, m: 2,}  # c\n"),
        ("t:\n  x:  # c\n  y: {}\n", "txm", 2, "t:\n  x: {m: 2}  # c\n  y: {}\n"),
        ("t:\n  x: {}", "ty", {"p": 1, "q": {"r": "no"}}, 't:\n  x: {}\n  y:\n    p: 1\n    q: {r: "no"}'),
        ("t:\n  x: |\n    run\n\nz: 1\n", "ty", 1, "t:\n  x: |\n    run\n  y: 1\n\nz: 1\n"),
        ("---\na: 1  # c\nb: 2\n...\n", "a", None, "---\n# a: 1  # c\nb: 2\n...\n"),
        ("a: 1\na: 2\n", "a", 3, "a: 1\na: 3\n"),
        ("h:\n- c: 1  # x\nz: 1\n", ("h", "+"), {"c": 2}, "h:\n- c: 1  # x\n- {c: 2}\nz: 1\n"),
        ("h:\n  - r: 1  # x\n", ("h", 0, "c"), 0, "h:\n  - r: 1  # x\n    c: 0\n"),
        ("t:\n  x:\n", "ty", {}, "t:\n  x:\n  y: {}\n"),
        ("h: []\n", ("h", "+"), {"c": 2}, "h: [{c: 2}]\n"),
        ("x: &b {p: 1}\ny: *b\n", "yp", 2, "x: &b {p: 1}\ny: {<<: *b, p: 2}\n"),
        ("x: &b {p: 1}\ny: *b\n", "xp", 2, "x: &b {p: 2}\ny: {<<: *b, p: 1}\n"),
        ("x: &b\n  p: 1\ny:\n  <<: *b\n", "xm", 0, "x: &b\n  p: 1\n  m: 0\ny:\n  <<: *b\n  m: null\n"),
        ("x: &t 5m\ny: *t\n", "x", "1m", "x: &t 1m\ny: 5m\n"),
    ],
)
def test_an_edit_changes_one_value_and_keeps_the_rest_of_the_text(text, path, value, expected):
    assert with_value(text, path, value) == expected


def test_json_stays_json():
    text = json.dumps({"t": {"x": {"p": 1}}}, indent=2)
    assert json.loads(with_value(text, "ty", {"q": "5m"})) == {"t": {"x": {"p": 1}, "y": {"q": "5m"}}}


@pytest.mark.parametrize("value", ["1e9", "010", "on", "a: b # c", "*x", "line\nbreak", "", "{x}", "null", "m5.*"])
def test_text_stays_text(value):
    assert yaml.safe_load(with_value("a: {}\n", ("a", value or "k"), value)) == {"a": {value or "k": value}}
