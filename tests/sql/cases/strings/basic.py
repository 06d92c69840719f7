"""Case mapping, padding, substrings, concatenation and similarity."""

from tests.sql.harness import Cases, Table

cases = Cases()
TEXTS = Table(
    "s string, t string, i int, j int",
    ("Spark sQL, a-b", "a", 2, 3),
    (" straße ΟΔΟΣ İ\u00a0 ", " s", -3, 2),
    ("😀e\u0301😀ж", "😀", -7, 4),
    ("aaaa", "aa", 0, -1),
    ("", "", 1, 0),
    ("abc", "", 9, None),
    ("abc", None, None, 1),
    (None, "a", 1, 1),
)
cases.add_expressions(
    TEXTS,
    """
    upper(s)
    lower(s)
    array(ucase(i), lcase(t), upper('ŉ ﬁ ᾳ ǆ ÿ µ'), lower('ẞ Ǆ Ⱥ'))
    initcap(s)
    length(s)
    array(len(i), char_length(s), character_length(binary(s)), octet_length(s), bit_length(s))
    length(array(1))
    trim(s)
    array(ltrim(s), rtrim(s), btrim(s), btrim(s, t))
    trim(BOTH t FROM s)
    trim(LEADING t FROM s)
    rtrim(t, s)
    lpad(s, 6)
    array(lpad(s, i, t), rpad(s, i, t), lpad(i, 5, '0'), rpad(s, 9, 'xy'))
    lpad(binary(s), i)
    rpad(binary(s), 7, binary(t))
    array(repeat(s, i), space(j))
    substring(s, 2, 3)
    substr(s, i)
    array(substring(s, i, j), substring(s, 0, 2), substring(s, -2, 1), substring(s FROM 2 FOR 0))
    substring(binary(s), i, j)
    left(s, i)
    right(s, i)
    left(binary(s), j)
    overlay(s PLACING t FROM i)
    overlay(s, t, 2, j)
    overlay(binary(s), binary(t), 2)
    locate(t, s)
    position(t, s, i)
    position('a' IN s)
    instr(s, t)
    instr(s, t, i)
    instr(s, t, i, j)
    substring_index(s, t, i)
    array(substring_index(s, 'a', i), substring_index(s, 'a', 1), substring_index(s, ' ', -1))
    split_part(s, t, i)
    split_part(s, 'a', -1)
    find_in_set(t, concat('x,', s, ',a'))
    concat()
    concat(s, t, i)
    s || '-' || t
    concat(binary(s), binary(t))
    concat(array(s), array(t))
    concat(s, NULL)
    concat_ws(t)
    concat_ws('-', s, t, i, NULL)
    concat_ws(t, array(s, NULL, t), s, array(), array(i, j), split(s, 'a'))
    elt(i, s, t)
    elt(1, binary(s), binary(t))
    ascii(s)
    array(chr(i + 200), char(i), chr(i * 256 + 65))
    reverse(s)
    reverse(binary(s))
    reverse(array(s, t))
    replace(s, t)
    replace(s, t, '$1')
    translate(s, t, 'X')
    translate(s, 'aa😀k', '1é2')
    quote(concat(s, "'"))
    mask(s)
    mask(concat(s, i), NULL, 'é', 'd', '*')
    mask(s, lowerChar => 'q')
    mask(s, 'QQ')
    mask(s, t)
    levenshtein(s, t)
    levenshtein(s, 'abd', coalesce(j, 1))
    jaro_winkler_similarity(s, 'Sprak a')
    array(jaro_winkler_similarity('abcdxxxxxxxx', 'abcdyyyyyyyyyyy'), jaro_winkler_similarity('abcxyz', 'bcaxyz'))
    array(soundex(s), soundex('Ashcraft'), soundex('Tymczak'), soundex('a-b b'), soundex('Pféfer'))
    array(luhn_check(s), luhn_check('79927398713'), luhn_check('79927398714'))
    """,
)
cases.add_snippets(
    {"t": TEXTS},
    """
    t.select(t.s.substr(2, 3), t.s.startswith("a"), t.s.endswith(t.t), t.s.contains("a"))
    t.select(F.trim("s", F.col("t")), F.ltrim("s"), F.like("s", F.lit("a%"), F.lit("!")), t.s.ilike("S%"))
    """,
)
cases.add_expressions(
    Table(
        "s string",
        "Hi there! Good morning.",
        "It's 3.5 miles, well-known: 1,000",
        "One. two. 3 Four? five",
        "",
        None,
    ),
    ["sentences(s)", "sentences(s, 'en', 'US')"],
)
cases.add_queries({"t": TEXTS}, "SELECT sentences(s) FROM t", is_refused=True)
