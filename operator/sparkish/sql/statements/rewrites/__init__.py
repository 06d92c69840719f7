"""Copy-on-write changes of a `VersionedTable`: the parts of `MERGE`, `UPDATE` and `DELETE`.

A command has two passes. The first reads the files that `pruning` selects, and finds the changed rows. The
second rewrites only the files that have one.
"""
