"""From a failing case to a finding. `study.py` takes the five steps: shrink, vary, fit, bisect, measure."""
