"""Character sets, binary encodings, URLs and XML."""

from tests.sql.harness import Cases, Table

cases = Cases()
cases.add_expressions(
    Table(
        "s string, b binary, c string",
        ("abc", b"abc", "US-ASCII"),
        ("é😀", "é😀".encode(), "utf-16"),
        ("é", b"\xff\xfe\x61\x00", "ascii"),
        ("x" * 60, b"a\x80b\xe2\x82", "ISO-8859-1"),
        ("", b"", "UTF-32"),
        (None, None, None),
    ),
    """
    encode(s, 'utf-8')
    encode(s, c)
    encode(s, 'us-ascii')
    decode(b, 'UTF-8')
    decode(b, 'utf-16')
    decode(b, c)
    decode(s, 'abc', 'first', NULL, 'null')
    decode(length(s), 3, 1, 2, 2, 0)
    base64(s)
    unbase64(base64(b))
    to_base32(b)
    from_base32(to_base32(b))
    array(is_valid_utf8(s), is_valid_utf8(b))
    make_valid_utf8(b)
    validate_utf8(s)
    validate_utf8(b)
    try_validate_utf8(b)
    try_validate_utf8(unbase64(base64(b)))
    url_encode(concat(s, ' *~+-_./%20'))
    """,
)
cases.add_expressions(
    Table(
        "s string",
        "YWJj",
        "YQ",
        "YQ==",
        "YQ=",
        "YWI==",
        "Y Q\n==",
        "YQ!",
        "a",
        "abc",
        "YQ==YQ==",
        "=",
        "",
        None,
    ),
    """
    unbase64(s)
    from_base32(s)
    to_binary(s)
    to_binary(s, 'base64')
    to_binary(s, 'UTF8')
    to_binary(s, 'other')
    to_binary(s, NULL)
    try_to_binary(s)
    try_to_binary(s, 'base64')
    try_to_binary(s, 'other')
    """,
)
cases.add_expressions(
    Table("s string", "a+b%20%C3%A9%2B", "%ff", "%zz", "100%", "é", "", None),
    ["url_decode(s)", "try_url_decode(s)"],
)

cases.add_queries({}, "SELECT is_valid_utf8(CAST(X'80' AS STRING))", is_refused=True)

PARTS = ["PROTOCOL", "HOST", "PATH", "QUERY", "REF", "FILE", "AUTHORITY", "USERINFO", "host"]
cases.add_expressions(
    Table(
        "s string",
        "https://user:secret@example.com:8080/a%20b/é?x=1&y=&xy=3#top",
        "http://under_score.example.com",
        "http://[2001:db8::1]/?",
        "http://192.0.2.999/",
        "file:///tmp/a",
        "mailto:someone@example.com",
        "example.com/a?x=2",
        "http://example.com/a b",
        "http://example.com/%zz",
        "http://",
        "",
        None,
    ),
    [
        f"array({', '.join(f'try_parse_url(s, {part!r})' for part in PARTS)})",
        "parse_url(s, 'HOST')",
        "array(try_parse_url(s, 'QUERY', 'x'), try_parse_url(s, 'QUERY', 'y'), try_parse_url(s, 'PATH', 'x'))",
    ],
)

cases.add_expressions(
    Table(
        "s string",
        "https://a-b.example.com:80/p/q?xx=1&x=2&x=3#r?x=4",
        "ftp://host?&x=&y=%20",
        "http://host#?x=1",
        "http://host/a?",
    ),
    [
        f"array({', '.join(f'parse_url(s, {part!r})' for part in PARTS)})",
        "array(parse_url(s, 'QUERY', 'x'), parse_url(s, 'QUERY', 'y'))",
    ],
)
cases.add_expressions(
    Table("s string", " a  bC ", "éA ǆx a-b ßa", "Hh wWb", "bhb bab", "k:v:w,,é:", "", None),
    ["initcap(s)", "soundex(s)", "levenshtein(s, 'é bc')", "str_to_map(s)", "str_to_map(s, ',', '[:k]')"],
)
cases.add_queries(
    {"t": Table("s string", '{"a":1.50,"b":0.00099}', '{"a":1e2,"b":1e7}', '{"a":1,"b":-0.0,"a":2}', None)},
    "SELECT get_json_object(s, '$.a'), get_json_object(s, '$.b'), json_tuple(s, 'a', 'b') FROM t",
)

DOCUMENTS = Table(
    "s string",
    '<a><b id="x">1</b><b>2.5</b><c>t<b id="y">4</b>u</c></a>',
    "<a><b>text</b></a>",
    "<z/>",
    "",
    None,
)
cases.add_expressions(
    DOCUMENTS,
    """
    xpath(s, 'a/b/text()')
    array(xpath(s, 'a/b'), xpath(s, '//b/@id'), xpath(s, '/a/*[@id="x"]/text()'))
    array(xpath_string(s, 'a/c'), xpath_string(s, '//b[2]'), xpath_string(s, 'a[c]/b'))
    xpath_boolean(s, 'a/c')
    xpath_short(s, 'count(//b)')
    xpath_int(s, 'sum(a/b)')
    xpath_long(s, 'a/b')
    xpath_float(s, 'a/b[2]')
    array(xpath_double(s, 'sum(//b)'), xpath_number(s, 'a/b'))
    """,
)
cases.add_expressions(DOCUMENTS, "xpath(s, 'a/b[last()]/..')", is_refused=True)
