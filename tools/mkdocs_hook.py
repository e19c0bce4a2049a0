"""Makes the manual's links to the rest of the repository work in MkDocs, which sees only docs/.

Each file or folder that a page links to becomes a page under source/, and the link is pointed at that page.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
# A code block is matched too, so that what looks like a link inside it is left alone.
LINK = re.compile(r"(?ms)^```.*?^```|\]\((?!\w+:)([^)#\s]+)")


def uri_of(path):
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    # MkDocs leaves out names that start with a dot.
    return re.sub(r"/\.", "/dot-", f"source/{path.relative_to(ROOT)}").removesuffix(".md") + ".md"


def as_markdown(path):
    title = f"# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if each.is_file())
        return title + "".join(f"- [`{name}`]({path.name}/{name})\n" for name in names)
    return path.read_text() if path.suffix == ".md" else f"{title}~~~~~~{path.suffix[1:]}\n{path.read_text()}~~~~~~\n"


def relinked(path):
    """The page's text for MkDocs, and the paths that it links to. A broken link stays, for MkDocs to report."""
    targets = []

    def replace(found):
        if not found[1] or not (target := (path.parent / found[1]).resolve()).exists():
            return found[0]
        targets.append(target)
        return "](" + os.path.relpath(uri_of(target), os.path.dirname(uri_of(path)) or ".")

    text = as_markdown(path)
    return LINK.sub(replace, text) if path.is_dir() or path.suffix == ".md" else text, targets


def on_files(files, config):
    waiting = [DOCS / page.src_uri for page in files.documentation_pages()]
    seen = set(waiting)
    while waiting:
        path = waiting.pop()
        text, targets = relinked(path)
        if page := files.get_file_from_path(uri_of(path)):
            page.content_string = text
        else:
            files.append(File.generated(config, uri_of(path), content=text))
        outside = {target for target in targets if not target.is_relative_to(DOCS)} - seen
        seen |= outside
        waiting += sorted(outside)
    return files
