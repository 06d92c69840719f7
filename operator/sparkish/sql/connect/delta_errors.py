"""The classes of `delta.exceptions`. After any of them the table is unchanged, and a program may retry."""

from pyspark.errors import PySparkException


class DeltaConcurrentModificationException(PySparkException):
    """A commit conflicts with one that another writer made after this command had loaded the table."""


class ConcurrentAppendException(DeltaConcurrentModificationException):
    """The other commit added a file that this command would have read."""


class ConcurrentDeleteReadException(DeltaConcurrentModificationException):
    """The other commit removed a file that this command read."""


class ConcurrentDeleteDeleteException(DeltaConcurrentModificationException):
    """Both commits remove the same file."""


class ConcurrentTransactionException(DeltaConcurrentModificationException):
    """Both commits have the same `txnAppId`."""


class ConcurrentWriteException(DeltaConcurrentModificationException):
    """The other commit wrote the version that this command required."""


class MetadataChangedException(DeltaConcurrentModificationException):
    """The other commit changed the schema or the properties."""


class ProtocolChangedException(DeltaConcurrentModificationException):
    """The other commit changed the protocol, or created the table."""
