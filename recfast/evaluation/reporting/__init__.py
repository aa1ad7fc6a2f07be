"""Text tables and the HTML report."""
