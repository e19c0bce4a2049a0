"""The bash that runs a Ray file's commands. It is part of the workers' fingerprints, so an edit replaces nodes."""

import shlex

_AS_IN_RAY = ". ~/.bashrc; export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore"
# Ray gives each command a fresh interactive login shell, and files rely on that: one command edits ~/.bashrc for the
# next. The line break lets a command end in a comment.
LOGIN_SHELL = f"""bash --login -i -c '{_AS_IN_RAY}; ('"$1"$'\\n)'"""
# The same shell, but only the command has the caller's three streams: start-up files may print or read, and bash
# complains when it has no terminal. An outer shell sets them aside, since sudo and docker pass on no others.
_ATTACHED = (
    f'exec bash --login -i -c "{_AS_IN_RAY}; (eval -- $(printf %q "$1")) <&3 >&4 2>&5 3<&- 4>&- 5>&-" '
    "3<&0 4>&1 5>&2 </dev/null &>/dev/null"
)
ATTACHED_SHELL = f'bash -c {shlex.quote(_ATTACHED)} bash "${{1:-exec bash -i}}"'
# Over SSH each command is a new login, so `usermod -aG docker` takes effect for the next. Here sudo does that.
LOGGED_IN_ANEW = """\
groups_of() { id -G "$@" | tr ' ' '\\n' | sort; }
anew() {
  if [ "$(groups_of)" != "$(groups_of "$(id -un)")" ] && sudo -n true 2>/dev/null; then
    set -- sudo -n -E -u "$(id -un)" -- "$@"
  fi
  "$@"
}"""


def quoted_path(path: str, home: str) -> str:
    """`home` is the variable that stands for a leading `~`."""
    if not path.startswith("~"):
        return shlex.quote(path)
    return f'"${home}"' + (shlex.quote(path[1:]) if path[1:] else "")
