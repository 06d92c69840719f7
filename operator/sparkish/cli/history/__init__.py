"""Finds and reads the driver logs and event logs that apps have left in a history location."""
