import os

from autoscaler.model.forking import keep_from_forks


def test_a_child_loses_a_kept_file_and_not_one_that_has_taken_a_closed_ones_number(tmp_path):
    with (tmp_path / "closed").open("w") as closed:
        keep_from_forks(closed)
        number = closed.fileno()
    (tmp_path / "closed").unlink()
    with (tmp_path / "users").open("w") as users, (tmp_path / "kept").open("w") as kept:
        keep_from_forks(kept)
        if (child := os.fork()) == 0:
            try:
                os.write(users.fileno(), b"written")
                os.write(kept.fileno(), b"written")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert users.fileno() == number
    assert [(tmp_path / name).read_text() for name in ("users", "kept")] == ["written", ""]
