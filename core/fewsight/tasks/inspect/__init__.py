"""Inspection: one class is normal, and the others are kinds of defect, which are found patch by patch."""
