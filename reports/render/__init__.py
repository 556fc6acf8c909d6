"""A report as text, Markdown, JUnit XML or a page."""
