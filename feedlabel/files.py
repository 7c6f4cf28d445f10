"""Writing a file so that a kill leaves the old one or the new one."""

import os
from pathlib import Path


def write_atomically(path: Path, content: str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(content, encoding="utf-8")
    partial.replace(path)
