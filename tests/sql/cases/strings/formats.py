"""Formatting and parsing of numbers."""

from tests.sql.harness import Cases, Table

cases = Cases()
NUMBERS = Table(
    "i int, x double, d decimal(12,3), s string",
    (1234567, 1234.5, "1234.500", "é😀"),
    (-12, -1.005, "-12.000", "%s"),
    (0, 0.125, "0.000", ""),
    (65, 1e22, "0.050", "abc"),
    (7, float("nan"), "-0.500", "a"),
    (8, -0.00001, "99.995", "b"),
    (None, None, None, None),
)
cases.add_expressions(
    NUMBERS,
    """
    format_string('%s-%d-%05d-%s-%s 100%%', s, i, i, x, d)
    printf('%2$s %1$s %<s%n', i, DATE '2020-01-01')
    format_string('%6s|%-6S|%.1s|%b', s, s, i, s)
    format_string('%,d|%+d|%(d|% d|%-5d|%x|%#010X|%o', i, i, i, i, i, i, i, i)
    format_string('%f|%.2f|%,12.1f|%010.0f|%e|%.2E|%g|%.3g', x, x, x, x, x, x, x, x)
    format_string('%c', abs(i) % 100)
    format_string(s, i)
    format_string('text')
    format_string('%d', x)
    format_string('%.2f', d)
    format_string('%s %s', i)
    format_string('%0$s', i)
    format_number(x, 2)
    array(format_number(x, 0), format_number(i, 1), format_number(d, 2), format_number(float(x), 10))
    format_number(x, i % 20)
    array(format_number(d, '#.##'), format_number(d, '#.00'), format_number(d, ''), format_number(d, '000'))
    array(format_number(x, '$#,##0.00;(#)'), format_number(d, '0.0%'), format_number(i, "#,#### 'units'"))
    to_char(d, '9999.999')
    array(to_char(d, '0,000.000'), to_char(d, 'S9G999D999'), to_char(d, '$99.99PR'), to_char(d, '99.9MI'))
    array(to_varchar(i, '999'), to_char(i, 'MI$999'), to_char(i, '99.S'), to_char(d, '.99'), to_char(d, 'S9.9'))
    to_char(DATE '2020-01-02', 'y/M')
    to_char(binary(s), 'hex')
    to_varchar(binary(s), 'base64')
    to_char(binary(s), 'utf-8')
    to_char(binary(s), 'other')
    to_char(d, s)
    """,
)
cases.add_expressions(
    NUMBERS, [f"to_char(d, '{text}')" for text in ["", "S", "9$", "9,,9", "9.9,9", "9.9.9", "9x"]]
)
cases.add_expressions(NUMBERS, ["format_number(x, '0.0E0')", "format_string('%tY', i)"], is_refused=True)

cases.add_expressions(
    Table(
        "s string",
        "454",
        "1,234.5",
        "-12",
        "12-",
        "$78.12",
        "<5>",
        " 1 2 ",
        "1234",
        ".5",
        "1.234",
        "",
        "+",
        None,
    ),
    [
        "to_number(s, '999')",
        *(
            f"try_to_number(s, '{text}')"
            for text in ["000", "9,999.99", "S999", "999MI", "$99.99", "99PR", "0,000.0", ".9"]
        ),
    ],
)
