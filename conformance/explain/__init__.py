"""From a failing case to a finding: shrinking, varying, conditions, hints and reproducers."""
