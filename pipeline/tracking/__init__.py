"""Keeps MLflow and other viewers in step with the results."""
