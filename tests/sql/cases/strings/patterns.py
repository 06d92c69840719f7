"""`LIKE` and regular expressions."""

from tests.sql.harness import Cases, Table

cases = Cases()
TEXTS = Table(
    "s string, p string, r string",
    ("John Smith, 42", "J%", r"(\w+) (\w+)"),
    ("a_b%c\\d", r"a\_b\%%", r"(?<=_)(b)"),
    ("été Ж 100\n", "_t_%", r"(\d+)$"),
    ("x\r\ny.z", r"x\y", "("),
    ("aab,,b,", "%\\", "(a*)"),
    ("", "", "()"),
    (None, None, None),
)
cases.add_expressions(
    TEXTS,
    r"""
    s LIKE p
    s LIKE p ESCAPE '!'
    s LIKE r'a\_b%'
    s LIKE r'%\\d'
    s LIKE '%!%%' ESCAPE '!'
    array(s LIKE '%b%', s LIKE '_t_%', s NOT LIKE 'x%z', s LIKE NULL)
    s ILIKE 'ÉTÉ%'
    ilike(s, p)
    array(contains(s, 'b'), startswith(s, ''), endswith(s, p), contains(12, 1))
    startswith(binary(s), binary('a'))
    s RLIKE r
    regexp(s, '^J')
    regexp_like(s, 'Z|z')
    regexp_extract(s, r)
    regexp_extract(s, r'(\w+) (x)?(\w+)', 2)
    regexp_extract(s, 'b')
    regexp_extract(s, r'\d+$', 0)
    regexp_extract_all(s, r)
    regexp_extract_all(s, '(a)|b')
    regexp_count(s, '[ab]')
    regexp_count(s, 'a*')
    regexp_instr(s, r'\d')
    regexp_substr(s, r'\d*$')
    regexp_replace(s, r, '<$1>')
    regexp_replace(s, r'(\w+) (\w+)', '$2$1')
    regexp_replace(s, r'(?<first>\w)(\w)', '$' || r'{first}$21\$\\')
    regexp_replace(s, 'b', '$1')
    regexp_replace(s, ',', r'\\')
    regexp_replace(s, r'\.', '')
    regexp_replace(s, '^.', '-', 2)
    regexp_replace(s, 'a', '-', 0)
    split(s, ',')
    split(s, ',', 2)
    split(s, ',', 1)
    split(s, r'[,\s]+')
    split(s, r'[,\s]+', 2)
    split(s, '')
    split(s, '', 3)
    array(split(s, '|'), split(s, '.'), split(s, '^a'), split(s, '(?=b)'), split(s, NULL))
    str_to_map(s)
    str_to_map(s, ', ', '[ _]')
    """,
)

REGEXES = [
    r".",
    r"(?s).",
    r"$",
    r"^",
    r"(?m)^.",
    r"(?m).$",
    r"\Z",
    r"\z",
    r"\b",
    r"\b\w",
    r"\B.",
    r"\R",
    r"a*",
    r"a*?",
    r"^a*",
    r"\s*$",
    r".*",
    r"(a|)+",
    r"a{2}",
    r"b{1,}?",
    r"a++b",
    r"[^a-zA-Z0-9\s]",
    r"[a-z&&[^aeiou]]",
    r"[^a[b]]",
    r"[]a]",
    r"[\w-.]",
    r"[a\-z]",
    r"[\d-]",
    r"\W+",
    r"\h",
    r"\v",
    r"\Q.\E",
    r"\x61\u0061",
    r"\0141",
    r"\p{Alpha}+",
    r"\p{Punct}",
    r"\P{L}",
    r"\p{Lu}",
    r"\p{IsCyrillic}",
    r"\p{InBasicLatin}+",
    r"[^\x00-\x7F]",
    r"(?i)JOHN|É",
    r"(?iu)É|ж",
    r"(?i:S)m",
    r"(?i)[^j]",
    r"(a)\1",
    r"(?<!a)b",
    r"(?<=^|,).",
    r"\d(?!\d)",
    r"(?>a+)b",
    r"(?x)a#comment",
    r"[[:alpha:]]",
    r"a|",
    r"}",
]
for start in range(0, len(REGEXES), 6):
    calls = [f"regexp_replace(s, r'{regex}', '<$0>')" for regex in REGEXES[start : start + 6]]
    cases.add_expressions(TEXTS, f"array({', '.join(calls)})", conf={"spark.sql.ansi.enabled": "true"})
LOOKAROUNDS = [
    r"(?<=q=)(\w+)(?=&)",
    r"(?<=a)(a*)(?=b|$)",
    r"(?<=^.)(.)|z",
    r"(?<=(a))(.)",
    r"(?<=aa|=)(.)",
    r"(?<=\bq)?(=)(?=a)?",
    r"(.+?)(?=(&)\w|\b)",
    r"(?i)(?<=Q.)()",
    r"(?<=é)(.)(?!b)",
]
cases.add_expressions(
    Table("s string", "q=a q=bc&q=d&", "aaab", "éa\n", "aa\n", "z", "", None),
    [
        f"struct(s RLIKE r'{regex}', regexp_extract(s, r'{regex}', 0), regexp_extract(s, r'{regex}', 1))"
        for regex in LOOKAROUNDS
    ],
)
# Spark rejects a pattern when the query runs, and Sparkish during analysis. A query case accepts either.
cases.add_queries(
    {"t": TEXTS},
    [
        r"SELECT s LIKE r'a\b' FROM t",
        *(f"SELECT s RLIKE r'{regex}' FROM t" for regex in ["*", "[a", "a{", "[z-a]", r"\y", "a)"]),
    ],
)
cases.add_expressions(
    TEXTS, [r"s RLIKE r'(?<=a{1,2})b'", r"s RLIKE r'\X'", "s RLIKE '(?U)a'"], is_refused=True
)
cases.add_expressions(
    Table("s string", "a\u0301\u0301 \u0301b _\u0301", "x² ½a", "नमस्ते कि", "\u2764\ufe0fa_b c", ""),
    [r"regexp_replace(s, r'\b', '|')", r"regexp_replace(s, r'\B', '|')"],
)
cases.add_expressions(Table("s string", "😀23b", "é😀😀3b"), "regexp_instr(s, 'b')")
