"""Stages of a query as jobs of the scheduler, and the code that runs in their tasks."""
