"""The result format, and every way to show it."""

from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.result_file import load_run, save_run
from lodcheck.reports.model.run import Finding, Result, Run

__all__ = ["FileError", "Finding", "Result", "Run", "load_run", "save_run"]
