"""The properties of Java's strings that show in Spark's results."""

# The characters that `String.trim` removes.
JAVA_WHITESPACE = "".join(map(chr, range(0x21)))


def count_utf16_units(text: str) -> int:
    """Return the result of `String.length`."""
    return len(text.encode("utf-16-le")) // 2
