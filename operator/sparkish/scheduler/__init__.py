"""The driver's scheduler. It does no I/O, and its clock and random source are injected.

`scheduler.Scheduler` is the entry point, and `interfaces` defines what it calls. The subpackages are layers,
each of which imports only from those after it: `executors`, `dag`, `tasks`, `locality`, `blocks`.
"""
