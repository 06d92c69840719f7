"""Mathematical, bitwise, hash, random and miscellaneous functions."""

from tests.sql.harness import Cases, Table

cases = Cases()
INFINITY, NAN = float("inf"), float("nan")


def add_columns(table, text, **options):
    """Add one projection for each line of `text`, whose expressions are separated by semicolons."""
    snippets = [f"t.selectExpr(*{line.strip().split('; ')})" for line in text.strip().splitlines()]
    cases.add_snippets({"t": table}, snippets, is_ordered=True, **options)


DOUBLES = Table(
    "x double", None, 0, -0.0, 1, -1, 0.5, -2.5, 3.5, 1e-10, 700, -1e200, INFINITY, -INFINITY, NAN
)
add_columns(
    DOUBLES,
    """
    sin(x); cos(x); tan(x); cot(x); sec(x); csc(x); asin(x); acos(x); atan(x); degrees(x); radians(x)
    sinh(x); cosh(x); tanh(x); asinh(x); acosh(x); atanh(x); sqrt(x); cbrt(x); exp(x); expm1(x)
    ln(x); log(x); log2(x); log10(x); log1p(x); log(2, x); log(x, 8); pow(x, 2); power(-1, x); pow(x, x)
    atan2(x, -1); atan2(0, x); hypot(x, 3); rint(x); sign(x); signum(x)
    e(); pi(); signum(INTERVAL -1 DAY); width_bucket(x, 0, 4, 5); width_bucket(x, 4, -1, 5); width_bucket(1, 0, x, 5)
    """,
)
add_columns(
    Table(
        "x double",
        None,
        1.005,
        -1.005,
        2.675,
        0.5,
        1.5,
        2.5,
        -0.4,
        25,
        1.115,
        0.1 + 0.2,
        1234567890123.455,
        1e15 + 0.5,
        1e300,
        INFINITY,
        NAN,
    ),
    """
    round(x); round(x, 2); round(x, -1); round(x, 16); round(x, 30); round(x, -300); round(float(x), 2); round(x, NULL)
    bround(x); bround(x, 2); bround(x, -1); bround(float(x), 1); round(string(x), 1)
    """,
    relative_tolerance=0,
)
add_columns(
    Table(
        "d decimal(5,3), w decimal(38,2)",
        (None, None),
        ("99.995", "1e35"),
        ("-2.5", "-25"),
        ("0.125", "0.05"),
        ("-15.001", "14.99"),
        (0, 0),
    ),
    """
    round(d); round(d, 2); round(d, 5); round(d, -1); round(d, -4); round(w, 1); round(w, -1); round(d, NULL)
    bround(d); bround(d, 2); bround(d, -1); bround(w, 1); bround(w, -1); ceil(d); floor(d); ceil(w); floor(w)
    ceil(d, 2); ceil(d, -1); ceiling(d, 9); floor(d, 1); floor(d, -3); floor(w, -1); ceil(double(d), 1); floor(int(d), -1)
    """,
)

INTEGERS = Table(
    "b tinyint, i int, l bigint, n int",
    (1, 25, 35, 1),
    (-1, -15, -(2**63), 33),
    (127, 2**31 - 1, 2**63 - 1, -1),
    (0, 20, 32769, 0),
    (None, None, None, None),
)
add_columns(
    INTEGERS,
    """
    b & i; i | l; i ^ n; ~b; ~l; i & NULL; bit_count(b); bit_count(i); bit_count(l); bit_count(i > 0); getbit(l, 63)
    shiftleft(i, n); shiftleft(l, n); b << n; shiftright(i, n); l >> n; shiftrightunsigned(i, n); l >>> n
    bin(i); bin(l); hex(b); hex(l); factorial(i); factorial(b); round(i); round(l, 2); ceil(l); floor(i); round(i, -30)
    bitmap_bucket_number(l); bitmap_bit_position(l); bitmap_bucket_number(i); bitmap_bit_position(i)
    """,
)
cases.add_expressions(
    INTEGERS,
    """
    round(b, -1)
    bround(i, -1)
    round(l, -1)
    round(i, n)
    ceil(i, n)
    bit_get(i, n)
    width_bucket(INTERVAL 3 DAY, INTERVAL 0 DAY, INTERVAL 10 DAY, b)
    assert_true(b >= 0)
    assert_true(b > 0, 'not positive')
    if(b < 0, raise_error(string(i)), i)
    """,
)

TEXTS = Table(
    "s string",
    None,
    "",
    "F",
    "1a2B",
    " 100 ",
    "-10",
    "12z",
    "zz",
    "é",
    "FFFFFFFFFFFFFFFF",
    "-FFFFFFFFFFFFFFFF",
    "-0",
)
add_columns(
    TEXTS,
    """
    hex(s); hex(binary(s)); unhex(s); bitmap_count(binary(s)); conv(s, 16, 10); conv(s, 16, -10); conv(s, 2, 36); conv(s, 1, 10)
    """,
)
cases.add_expressions(Table("s string", "1" * 17, "1" * 16), "conv(s, 16, 2)")
add_columns(
    Table("s string", None, "", "Spärk"),
    "md5(s); sha(s); sha1(s); sha2(s, 0); sha2(s, 224); sha2(s, 256); sha2(s, 384); sha2(s, 512); sha2(s, 1); crc32(s)",
)

HASHED = Table(
    "b boolean, y tinyint, i int, l bigint, f float, x double, d decimal(10,2), w decimal(38,2), s string, day date, "
    "t timestamp, a array<array<string>>, r struct<p:int,q:string>",
    (
        True,
        -1,
        1,
        -(2**40),
        1.5,
        -0.0,
        "-1.28",
        "-1.28",
        "é",
        "1969-01-01",
        "2021-03-04 05:06:07",
        [["a", None], None, ["bc"]],
        (1, None),
    ),
    (
        False,
        5,
        -7,
        9,
        NAN,
        -NAN,
        "0",
        "1.28",
        "The quick brown fox jumps over the lazy dog, and then naps: ü",
        "2021-03-04",
        "1960-01-01",
        [],
        (None, "x"),
    ),
    (None, 0, 0, 0, -0.0, 0.1, "5", "1e30", "", None, None, [[], ["x" * 64]], None),
    (None,) * 13,
)
HASHED_VALUES = [
    *"byilfxdwstar",
    "day",
    "binary(s)",
    "NULL",
    "i, s, l",
    "INTERVAL 1 DAY",
    "INTERVAL 1 YEAR",
]
for function in ("hash", "xxhash64"):
    add_columns(HASHED, "; ".join(f"{function}({value})" for value in HASHED_VALUES))
cases.add_queries({}, "SELECT hash(make_interval(1))", is_refused=True)
cases.add_expressions(Table("m map<int,int>", {}), "hash(m)")

cases.add_snippets(
    {},
    """
    spark.range(0, 4, 1, 2).selectExpr("rand(1)", "random(-5L)", "rand(NULL)", "randn(42)", "uuid(7)", "uuid(-7)", "randstr(5, 1)",
        "randstr(0, 1)")
    spark.range(0, 4, 1, 2).selectExpr("uniform(1, 10, 1)", "uniform(1.0, 10.50, 2)", "uniform(-5F, 10, 3)", "uniform(1Y, 9S, 4)",
        "uniform(NULL, 1, 1)")
    spark.range(0, 30000, 1, 2).selectExpr("id", "rand(3)", "randn(3)", "uuid(3)", "randstr(7, 3)").where("id % 7499 = 0")
    spark.range(0, 6, 1, 3).select(F.monotonically_increasing_id(), F.spark_partition_id(), F.input_file_name())
    spark.range(100).selectExpr("uuid()", "randstr(20)", "rand()").distinct().count()
    spark.range(1).selectExpr("rand(id)")
    spark.range(1).selectExpr("current_catalog()", "current_database()", "current_schema()", "current_path()", "typeof(array(1.5))", "typeof(NULL)")
    spark.range(1).selectExpr("version()", "current_user()", "user()", "session_user()").limit(0)
    """,
)
cases.add_queries({}, "SELECT transform(array(1, 2), x -> rand())", is_refused=True)

cases.add_expressions(Table("x double", None, -0.5, 2.5, 1e19, NAN), ["ceil(x)", "ceiling(x)", "floor(x)"])
cases.add_expressions(
    Table(
        "a array<float>, b array<float>",
        ([3, -4], [0.1, 2]),
        ([0], [1]),
        ([], []),
        ([1, None], [1, 2]),
        ([1], []),
        (None, [1]),
    ),
    """
    struct(vector_norm(a), vector_norm(a, 1F), vector_norm(a, float('inf')), vector_normalize(b), vector_normalize(a, 1F))
    vector_norm(a, 3F)
    struct(vector_inner_product(a, b), vector_l2_distance(a, b), vector_cosine_similarity(a, b))
    """,
)
cases.add_expressions(
    Table(
        "s string, k string",
        ("Spark", "0000111122223333"),
        ("", "00001111222233334444555566667777"),
        ("a", "short"),
        (None, ""),
    ),
    """
    aes_encrypt(s, k, 'ecb')
    aes_encrypt(s, k, 'CBC', 'PKCS', '0123456789abcdef')
    aes_encrypt(s, k, 'GCM', 'NONE', '0123456789ab', 'header')
    array(aes_decrypt(aes_encrypt(s, k), k), aes_decrypt(aes_encrypt(s, k, 'CBC'), k, 'CBC'))
    aes_decrypt(s, k, 'ECB')
    try_aes_decrypt(s, k)
    aes_encrypt(s, k, 'CBC', 'NONE')
    array(hmac(k, s), hmac(k, s, 'md5'), hmac(k, s, 'SHA1'), hmac(k, s, 'SHA-512'))
    hmac(k, s, 'CRC')
    """,
)
cases.add_queries(
    {},
    "SELECT "
    + ", ".join(f"bit_xor(xxhash64({function}(id / 97)))" for function in ("exp", "ln", "log2"))
    + " FROM range(5000)",
)
add_columns(
    Table("x double", 1, 3, 0.5, 10),
    "exp(x); cosh(x); ln(x); log(3, x); cbrt(x * x * x)",
    relative_tolerance=0,
)
