"""Data types shared by the scheduler, the executors and the status listeners. No I/O."""
