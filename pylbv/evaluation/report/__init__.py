"""Presentation of evaluation results: text tables, plots and the HTML report."""
