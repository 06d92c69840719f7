"""The `RDD` class, and the driver-side algorithms that its methods call.

The modules of this package share `RDD`'s underscore methods, which are not part of the public API. The code
that runs in tasks is in `sparkish.compute`.
"""
