"""Instances of PySpark's parameterless data types. Sparkish has no type classes of its own."""

from pyspark.sql import types

NULL = types.NullType()
BOOLEAN = types.BooleanType()
BYTE = types.ByteType()
SHORT = types.ShortType()
INT = types.IntegerType()
LONG = types.LongType()
FLOAT = types.FloatType()
DOUBLE = types.DoubleType()
STRING = types.StringType()
BINARY = types.BinaryType()
DATE = types.DateType()
TIMESTAMP = types.TimestampType()
TIMESTAMP_NTZ = types.TimestampNTZType()
CALENDAR_INTERVAL = types.CalendarIntervalType()
VARIANT = types.VariantType()
