"""The result format, and every way to show it."""

from lodcheck.reports.files import FileError
from lodcheck.reports.model import Finding, Result, Run
from lodcheck.reports.result_file import load_run, save_run

__all__ = ["FileError", "Finding", "Result", "Run", "load_run", "save_run"]
