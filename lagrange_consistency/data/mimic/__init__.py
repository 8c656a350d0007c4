"""Edema labels from radiology reports, and a task from a download of MIMIC-CXR."""

from lagrange_consistency.data.mimic.build import Summary, build_task
from lagrange_consistency.data.mimic.labeller import GRADE_CAVEAT, ReportLabels, label_report
from lagrange_consistency.data.mimic.report_table import label_table

__all__ = ["GRADE_CAVEAT", "ReportLabels", "Summary", "build_task", "label_report", "label_table"]
