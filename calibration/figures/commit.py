"""Which commit is measured."""

import subprocess
from pathlib import Path

import click

# A commit that changes only these changes no figure, so the figures can be committed and the measuring resumed.
_WITHOUT_THE_MANUAL = (".", ":(exclude)*.md", ":(exclude)docs")


def measured_commit(root: Path) -> str:
    """The last one that changed more than the manual. Refuses a tree with other changes."""
    if changed := _git(root, "status", "--porcelain", "--untracked-files=normal"):
        raise click.UsageError(
            f"Figures belong to a commit. Commit or remove these changes first:\n{changed}"
        )
    return _git(root, "log", "-1", "--format=%H")[:7]


def _git(root: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments, "--", *_WITHOUT_THE_MANUAL], cwd=root, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise click.UsageError("Figures belong to a commit, and git is not installed.") from None
    if done.returncode:
        raise click.UsageError(done.stderr.strip())
    return done.stdout.rstrip()
