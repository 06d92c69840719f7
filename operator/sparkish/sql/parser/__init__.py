"""Parses Spark SQL text into `syntax` trees. Other packages use only `entry_points`.

Each class extends the one before it: `TokenParser`, `TypeParser`, `LiteralParser`, `CallParser`,
`ExpressionParser`, `RelationParser`, `QueryParser`, `StatementParser`.
"""
