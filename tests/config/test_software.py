"""`packages`, as a list and as a requirements file."""

import pytest

from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import read_config
from tests.support.processes import write_yaml


@pytest.fixture
def packages(tmp_path):
    def read(written, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        config = {"available_instance_types": {"a": {"resources": {"CPU": 1}}}, "packages": written}
        return read_config(write_yaml(tmp_path / "c.yaml", config)).settings.packages

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_pip_reads_it_without_its_hashes(packages, encoding):
    lines = ["--require-hashes", "# é", "a==1  # why", "b @ https://example.com/b.zip#x=1", "c==2 \\", " --hash=a:b"]
    text = "\r\n".join([*lines, "d \\"])
    assert packages("r.txt", r=text.encode(encoding)) == ("a==1", "b @ https://example.com/b.zip#x=1", "c==2", "d")


def test_a_package_may_be_named_like_a_file(packages):
    assert packages(["ruamel.yaml", "a.yaml==1"]) == ("ruamel.yaml", "a.yaml==1")


def test_a_file_that_is_included_twice_counts_once(packages):
    assert packages(["a", "r.txt", "s.txt"], r="-r base.txt\nb", s="-r base.txt\nc", base="d") == ("a", "d", "b", "c")


@pytest.mark.parametrize(
    ("written", "text", "cause"),
    [
        ("environment.yml", "", "only pip's requirements files are read"),
        ("pyproject.toml", "", "only pip's requirements files are read"),
        ("~nobody-here/r.txt", "", "cannot be read"),
        ("r.txt", "-r r.txt", "includes itself"),
        ("r.txt", "numpy=1.26.4=py311_0", "expected a package"),
        ("r.txt", "numpy @ file:///croot/numpy_1708638617955/work", "pip list --format=freeze"),
        ("r.txt", "a @ git+https://me:hunter2@example.com/a", "has a password"),
        ("r.txt", f"a @ git+https://hunter2{'x' * 30}@example.com/a", "has a password"),
    ],
)
def test_what_cannot_work_on_a_node_is_refused(packages, written, text, cause):
    with pytest.raises(BadInput, match=cause) as caught:
        packages(written, r=text)
    assert "hunter2" not in str(caught.value)
