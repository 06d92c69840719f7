"""The validated options of CSV and JSON records. They are hashable and picklable."""

import codecs
import re
from typing import NamedTuple

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.datetime.zone_rules import parse_zone
from sparkish.sql.functions.records.options import Options
from sparkish.sql.settings import SqlSettings

_UNSUPPORTED_OPTIONS = {"locale": ["en-us", "en"], "singleVariantColumn": [], "explodeEmbeddedArray": []}
_UNSUPPORTED_CSV_OPTIONS = {
    "unescapedQuoteHandling": ["stop_at_delimiter"],
    "maxCharsPerColumn": ["-1"],
}
_UNSUPPORTED_JSON_OPTIONS = {"useUnsafeRow": ["false"], "writeNonAsciiCharacterAsCodePoint": ["false"]}
# Spark infers a schema from all records if `samplingRatio` exceeds this.
_MAX_SAMPLING_RATIO = 0.99
_DEFAULT_MAX_COLUMNS = 20480
_LEGACY_DATE_PATTERN, _LEGACY_TIMESTAMP_PATTERN = "yyyy-MM-dd", "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"
_SEPARATOR_ESCAPES = {"t": "\t", "r": "\r", "b": "\b", "f": "\f", '"': '"', "'": "'", "\\": "\\"}


class ValueSettings(NamedTuple):
    """The text of single values. A pattern of None selects Spark's default."""

    time_zone: str
    time_parser_policy: str
    date_pattern: str | None
    timestamp_pattern: str | None
    local_timestamp_pattern: str | None
    # Whether text that does not match its pattern is parsed as a cast would.
    falls_back_to_cast: bool
    # The spellings of NaN, infinity and negative infinity.
    special_numbers: tuple[str, str, str] = ("NaN", "Inf", "-Inf")

    def build_sql_settings(self) -> SqlSettings:
        return SqlSettings(time_zone=self.time_zone, time_parser_policy=self.time_parser_policy)


class RecordSettings(NamedTuple):
    """What CSV and JSON have in common."""

    values: ValueSettings
    # One of `permissive`, `dropmalformed` and `failfast`.
    mode: str
    corrupt_record_column: str
    is_multiline: bool
    # The name of a Python codec, or None for the default.
    encoding: str | None
    line_separator: str | None


class CsvDialect(NamedTuple):
    """How a record is divided into fields. An empty character is disabled."""

    separator: str
    quote: str
    escape: str
    # The character that escapes `escape`.
    escape_escape: str
    comment: str
    trims_leading: bool
    trims_trailing: bool


class CsvSettings(NamedTuple):
    record: RecordSettings
    dialect: CsvDialect
    has_header: bool
    null_text: str
    # When reading, the value of `""`. When writing, the text of an empty string.
    empty_text: str
    prefers_date: bool
    # Whether only the columns that a query reads can make a record malformed.
    prunes_columns: bool
    quotes_all: bool
    quotes_inner_quotes: bool
    max_column_count: int


class JsonSyntax(NamedTuple):
    """The extensions of JSON that are accepted."""

    allows_comments: bool = False
    allows_unquoted_names: bool = False
    allows_single_quotes: bool = True
    allows_leading_zeros: bool = False
    allows_non_numeric_numbers: bool = True
    allows_any_escape: bool = False
    allows_control_characters: bool = False


class JsonSettings(NamedTuple):
    record: RecordSettings
    syntax: JsonSyntax
    infers_primitives_as_string: bool
    prefers_decimal: bool
    infers_timestamps: bool
    drops_null_fields: bool
    omits_null_fields: bool


def parse_csv_settings(options: Options, settings: SqlSettings, is_writing: bool = False) -> CsvSettings:
    options.reject_unsupported(_UNSUPPORTED_CSV_OPTIONS)
    quote, escape = options.get_character("quote", '"'), options.get_character("escape", "\\")
    dialect = CsvDialect(
        _parse_separator(options),
        quote,
        escape,
        options.get_character("charToEscapeQuoteEscaping", "" if escape == quote else escape),
        options.get_character("comment", ""),
        options.get_boolean("ignoreLeadingWhiteSpace", is_writing),
        options.get_boolean("ignoreTrailingWhiteSpace", is_writing),
    )
    record = _parse_record_settings(options, settings)
    special_numbers = (
        options.get_string("nanValue", "NaN"),
        options.get_string("positiveInf", "Inf"),
        options.get_string("negativeInf", "-Inf"),
    )
    return CsvSettings(
        record._replace(values=record.values._replace(special_numbers=special_numbers)),
        dialect,
        options.get_boolean("header", False),
        options.get_string("nullValue", ""),
        options.get_string("emptyValue", '""' if is_writing else ""),
        options.get_boolean("preferDate", True) and record.values.time_parser_policy != "LEGACY",
        options.get_boolean("columnPruning", not record.is_multiline),
        options.get_boolean("quoteAll", False),
        options.get_boolean("escapeQuotes", True),
        options.get_integer("maxColumns", _DEFAULT_MAX_COLUMNS),
    )


def parse_json_settings(options: Options, settings: SqlSettings) -> JsonSettings:
    options.reject_unsupported(_UNSUPPORTED_JSON_OPTIONS)
    syntax = JsonSyntax(
        options.get_boolean("allowComments", False),
        options.get_boolean("allowUnquotedFieldNames", False),
        options.get_boolean("allowSingleQuotes", True),
        options.get_boolean("allowNumericLeadingZeros", False),
        options.get_boolean("allowNonNumericNumbers", True),
        options.get_boolean("allowBackslashEscapingAnyCharacter", False),
        options.get_boolean("allowUnquotedControlChars", False),
    )
    return JsonSettings(
        _parse_record_settings(options, settings),
        syntax,
        options.get_boolean("primitivesAsString", False),
        options.get_boolean("prefersDecimal", False),
        options.get_boolean("inferTimestamp", False),
        options.get_boolean("dropFieldIfAllNull", False),
        options.get_boolean("ignoreNullFields", settings.omits_null_json_fields),
    )


def parse_line_separator(options: Options) -> str | None:
    separator = options.find("lineSep")
    if separator == "":
        raise options.build_error("lineSep", "at least one character")
    return separator


def reject_sampling(options: Options) -> None:
    """Raise if `samplingRatio` asks to infer a schema from a sample, which would differ from Spark's."""
    try:
        ratio = float(options.get_string("samplingRatio", "1"))
    except ValueError:
        raise options.build_error("samplingRatio", "a number") from None
    if ratio <= _MAX_SAMPLING_RATIO:
        raise UnsupportedError(
            f"The option samplingRatio={ratio} is not supported. Remove it to infer the schema from all "
            "records, or specify a schema."
        )


def _parse_record_settings(options: Options, settings: SqlSettings) -> RecordSettings:
    options.reject_unsupported(_UNSUPPORTED_OPTIONS)
    time_zone = options.get_string("timeZone", settings.time_zone)
    parse_zone(time_zone)
    policy = settings.time_parser_policy.upper()
    is_legacy = policy == "LEGACY"
    values = ValueSettings(
        time_zone,
        policy,
        options.find("dateFormat") or (_LEGACY_DATE_PATTERN if is_legacy else None),
        options.find("timestampFormat") or (_LEGACY_TIMESTAMP_PATTERN if is_legacy else None),
        options.find("timestampNTZFormat"),
        options.get_boolean("enableDateTimeParsingFallback", is_legacy),
    )
    # As in Spark, an unknown mode is the default one.
    mode = options.get_string("mode", "").lower()
    return RecordSettings(
        values,
        mode if mode in ("dropmalformed", "failfast") else "permissive",
        options.get_string("columnNameOfCorruptRecord", settings.corrupt_record_column),
        options.get_boolean("multiLine", False),
        _parse_encoding(options),
        parse_line_separator(options),
    )


def _parse_encoding(options: Options) -> str | None:
    name = options.find("encoding", "charset")
    if name is None:
        return None
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise UnsupportedError(f"The option encoding={name} is not supported.") from None


def _parse_separator(options: Options) -> str:
    def replace_escape(match: re.Match[str]) -> str:
        if match[1] not in _SEPARATOR_ESCAPES:
            raise options.build_error(
                "sep", "text in which a backslash precedes one of t r b f \" ' \\", text
            )
        return _SEPARATOR_ESCAPES[match[1]]

    text = options.find("sep", "delimiter")
    if text == "":
        raise options.build_error("sep", "at least one character", text)
    return re.sub(r"\\(.?)", replace_escape, text or ",")
