"""The controller of ScheduledSparkishApps, which creates and deletes their runs."""
