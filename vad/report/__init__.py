"""The HTML report and annotated video."""
