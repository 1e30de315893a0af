"""Options that name a file or folder on the submitter's machine."""

import os


def absolute_path(path: str | os.PathLike[str] | None) -> str | None:
    """A run is resumed from any folder, so it must not store a relative path."""
    return os.path.abspath(os.path.expanduser(path)) if path else None
