"""The guides' configs are valid, and the messages that they quote are the product's."""

import re
from pathlib import Path

import pytest

from autoscaler.control.problems import PROBLEM_TOPICS
from autoscaler.planner.snapshot import Cause
from autoscaler.service.plugins import read_config
from autoscaler.service.review import review

ROOT = Path(__file__).parents[2]
GUIDES = ROOT / "docs/guides"
TROUBLESHOOTING = (GUIDES / "troubleshooting.md").read_text()
WHOLE_CONFIGS = [
    pytest.param(text, id=f"{page.stem}-{number}")
    for page in sorted(GUIDES.glob("*.md"))
    for number, text in enumerate(re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text()))
    if re.search(r"(?m)^providers?:", text) and re.search(r"(?m)^available_\w+_types:", text)
]


@pytest.mark.parametrize("text", WHOLE_CONFIGS)
def test_validate_accepts_each_whole_config(text, tmp_path):
    (tmp_path / "cluster.yaml").write_text(text)
    for name in re.findall(r"(?m)^price_file: (\S+)", text):
        (tmp_path / name).write_text("instance_type,price\nm5.large,0.096\n")
    assert review(read_config(tmp_path / "cluster.yaml"), online=False).problems == []


def test_each_message_that_troubleshooting_quotes_is_in_the_source():
    source = "\n".join(path.read_text() for path in (ROOT / "autoscaler").rglob("*.py"))
    source = re.sub(r'"\n\s*f?"', "", source)  # joins a string that is written on several lines
    source = re.sub(r"\{describe_bound\('(\w+)'", r"\1 of", source)
    first_cells = re.findall(r"(?m)^\| (`.*?`) \|", TROUBLESHOOTING)
    messages = [message for cell in first_cells for message in re.findall(r"`(.*?)`", cell)]
    patterns = {message: ".*".join(re.escape(part.strip()) for part in message.split("...")) for message in messages}
    assert len(messages) > 50
    assert [message for message, pattern in patterns.items() if not re.search(pattern, source)] == []


def test_troubleshooting_covers_each_problem_and_each_cause_of_waiting():
    assert set(re.findall(r"(?m)^\| `.*?` \| `([\w-]+)` \|", TROUBLESHOOTING)) == set(PROBLEM_TOPICS)
    assert set(re.findall(r"The cause is `(\w+)`", TROUBLESHOOTING)) == set(Cause)
