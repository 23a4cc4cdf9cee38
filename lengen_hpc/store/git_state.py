"""The state of the user's git repository when a task was submitted."""

from pydantic import BaseModel


class GitState(BaseModel, frozen=True):
    commit: str
    is_clean: bool
    """False if a file was edited or untracked, so that the commit alone does not give the code."""

    def __str__(self) -> str:
        return f"{self.commit} ({'clean' if self.is_clean else 'with uncommitted changes'})"
