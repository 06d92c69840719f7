"""Jobs and stages: `DAGScheduler`, stage submission, and recovery from lost or changed shuffle output."""
