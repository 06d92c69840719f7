"""Column references, stars, aliases and the names of output columns."""

from tests.sql.harness import Cases, Table

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
TABLES = {
    "t": Table("a int, b string, n int not null", (1, "x", 10), (2, None, 20), (None, "y", 30)),
    "v": Table(
        "id int, s struct<x:int,y:struct<z:string>>, r array<struct<x:int,w:string>>, m map<string,int>",
        (1, (1, ("p",)), [(1, "a"), None, (None, "c")], {"k": 1}),
        (2, None, None, None),
        (3, (None, None), [], {}),
    ),
}
cases.add_queries(
    TABLES,
    """
    SELECT A, T.b, `n`, t.A + 1 FROM t
    SELECT missing FROM t
    SELECT missing
    SELECT u.a FROM t
    SELECT t.a FROM t AS u
    SELECT a FROM (SELECT a, n AS A FROM t)
    SELECT a FROM (SELECT a, a FROM t)
    SELECT * FROM (SELECT a, n AS a FROM t)
    SELECT x, y FROM t AS u(x, y, z)
    SELECT * FROM t AS u(x, y)
    SELECT * FROM missing
    SELECT missing_function(a) FROM t
    SELECT s.x, S.Y.z, v.s.y, r.x, r.w[0], r[0].x, m.k, m['k'], s['x'], s.x + 1 FROM v WHERE id < 3
    SELECT s.missing FROM v
    SELECT id.x FROM v
    SELECT s[1] FROM v
    SELECT s.*, v.s.y.* FROM v
    SELECT id.* FROM v
    SELECT u.* FROM v
    SELECT * EXCEPT (a, N) FROM t
    SELECT * EXCEPT (s.y.z, r, m) FROM (SELECT id, named_struct('y', struct(id AS z, 1 AS k)) s, r, m FROM v)
    SELECT s.* EXCEPT (y) FROM v
    SELECT * EXCEPT (missing) FROM t
    SELECT struct(*), concat_ws('-', t.*), hash(*) FROM t
    SELECT count(*), count(DISTINCT *), count(a, b) FROM t
    SELECT a + 1 AS x, x * 2 AS y, y + x, x FROM t
    SELECT n AS a, a + 1 FROM t
    SELECT struct(a) AS p, p.a FROM t
    SELECT 1 AS x, 2 AS x, x FROM t
    SELECT x, 1 AS x FROM t
    SELECT r = q FROM (SELECT rand() AS r, r AS q FROM t)
    SELECT sum(n) OVER () AS x, x + a FROM t
    SELECT CAST(a AS LONG), CAST(CAST(a AS LONG) AS STRING), TRY_CAST(a AS LONG) + 1, CAST(1 AS DECIMAL(5, 2)) FROM t
    SELECT CAST(s.x AS LONG), CAST(m AS MAP<STRING, LONG>) IS NULL, CAST(m.k AS LONG) FROM v
    SELECT 1, 1L, 1.50, 1e2, 1e10, 1.5f, 0.0001D, 'a b', x'1f', true, NULL, -1, 1BD, 0.00
    SELECT DATE '2020-01-01', TIMESTAMP '2020-01-01 01:02:03.5', TIMESTAMP_NTZ '2020-01-01'
    SELECT INTERVAL 1 DAY, INTERVAL 1 YEAR 2 MONTH, INTERVAL '-1 2:3' DAY TO MINUTE
    SELECT DATE '2020-02-30'
    SELECT current_date = current_date(), current_timestamp IS NULL
    SELECT current_date FROM (SELECT a AS current_date FROM t)
    SELECT transform(r, (e, i) -> e.x + i + id), filter(r.x, id -> id > 0) FROM v
    SELECT transform(array(1, 2), x -> transform(array(10), y -> x + y)), transform(array(r), x -> x.w) w FROM v
    SELECT transform(array(1), (x, X) -> 1)
    SELECT abs(x -> x)
    SELECT abs(DISTINCT a) FROM t
    SELECT abs(a) FILTER (WHERE a > 1) FROM t
    SELECT sum(a) IGNORE NULLS FROM t
    SELECT sum(a) WITHIN GROUP (ORDER BY a) FROM t
    SELECT abs(x => 1)
    SELECT mask('Ab1', digitChar => 'd')
    SELECT mask(upperChar => 'u', str => 'Ab1')
    SELECT mask('Ab1', missing => 'd')
    SELECT mask('Ab1', str => 'd')
    SELECT mask(str => 'd', 'x')
    SELECT mask(digitChar => 'd')
    SELECT :missing
    SELECT * FROM VALUES (1, 'a', NULL), (2L, NULL, NULL), (1.5, 'c', NULL)
    SELECT * FROM VALUES (array(1), struct(1, 'a'), map(1, 2), DATE '2020-01-01'), (NULL, NULL, map(), NULL)
    SELECT * FROM VALUES (1 + 1, make_interval(1, 2, 3)), (3, NULL)
    SELECT * FROM VALUES (1 AS x, 2), (3, 4)
    SELECT * FROM VALUES (1), (DATE '2020-01-01')
    SELECT * FROM VALUES (1), ('a')
    SELECT * FROM VALUES (1, 2), (3)
    SELECT * FROM VALUES (count(1))
""",
    conf=ANSI,
)
cases.add_queries(
    TABLES,
    """
    SELECT a, A FROM (SELECT a, n AS A FROM t)
    SELECT B FROM t
    SELECT s.X FROM v
    SELECT T.a FROM t
""",
    conf={**ANSI, "spark.sql.caseSensitive": "true"},
)
cases.add_snippets(
    TABLES,
    """
    t.select('A', t['B'], t.n, F.col('N') + 1, t['*'])
    t.select(t.a.cast('long').cast('string'), (t.a + 1).cast('long'), t.a.alias('z').cast('long'))
    t.select(F.abs(t.a.alias('z')), F.abs(t.a.alias('y z')), t.a.alias('p').alias('q'))
    t.selectExpr('cast(cast(a as long) as string)', 'a + 1 as x', 'x + 1', '*')
    v.select(v.s.x, v.s['y'].z, v['s.x'], v.r.x, v.m.k, v.m['k'], 's.*', F.col('m.k') + 1)
    v.select(v['s.*'])
    t.select(t.colRegex('`[AB]`'), t.colRegex('`(a)?+.+`'))
    t.select(t.colRegex('b'))
    t.alias('u').select('u.a', 'u.*').filter('u.n > 10')
    t.alias('u').select('a').select('u.a')
    t.select(t.a.alias('a.b')).select('`a.b`')
    t.select(t.a.alias('a.b')).select('a.b')
    t.select('b').select(t.a)
    t.withColumn('a', t.n).select(t.a)
    t.withColumnRenamed('a', 'z').select(t.a)
    t.select(v.id)
    t.select(t.filter('n > 10').a)
    t.union(t).select(t.a)
    t.select('b').filter(t.a > 1)
    t.select('b').filter('a > 1').select('*').orderBy('n')
    t.drop('a').withColumnRenamed('n', 'z').filter('a = 1 AND n = 10')
    t.select('b').alias('u').filter('a > 1')
    t.select('b').distinct().filter('a > 1')
    t.withColumn('A', t.a + 1).withColumn('c', F.lit(None)).withColumn('b', F.col('n'))
    t.select('a', 'a', 'n').withColumn('a', F.col('n') + 1)
    t.withColumns({'x': t.a + 1, 'y': F.col('x') + 1, 'a': F.lit(0), 'z': F.col('a')})
    t.withColumns({'x': t.a, 'X': t.n})
    t.withColumn('x', F.sum('a'))
    t.select('a').withColumn('a', F.sum('a'))
    t.withColumn('x', F.col('*'))
    t.select('a').withColumn('x', F.col('*'))
    t.withColumnRenamed('A', 'z').withColumnRenamed('missing', 'y')
    t.withColumnsRenamed({'a': 'x', 'x': 'y', 'n': 'b'})
    t.toDF('x', 'y', 'x')
    t.toDF('x')
    t.drop('A', 'missing', t.b)
    t.drop(F.col('A'), F.col('missing'), t.n + 1, v.id)
    t.drop('a', 'b', 'n')
    t.select('a', t.n.alias('a'), 'b').drop('a')
    t.select('a', t.n.alias('a'), 'b').drop(F.col('a'))
    t.alias('u').drop('u.a', F.col('u.b'))
    v.select('id', 's').drop('s.x', F.col('s.y'))
    [f.metadata for f in t.withMetadata('a', {'k': 1}).select('a', F.col('a').alias('x'), F.col('a') + 1,
        F.col('a').alias('y', metadata={'j': 2})).withColumnRenamed('x', 'z').schema]
    v.select(v.s.withField('w', v.id), v.s.withField('X', F.lit('a')), v.s.dropFields('y'))
    v.select(v.s.withField('y.k', F.lit(1)).dropFields('y.z').alias('s'), v.s.dropFields('missing'))
    v.select(v.s.withField('y.k', F.lit(1)))
    v.select(v.s.withField('missing.k', F.lit(1)))
    v.select(v.s.dropFields('x', 'y'))
    v.select(v.id.withField('x', F.lit(1)))
    t.to(T.StructType.fromDDL('N long, a string, c date'))
    t.to(T.StructType.fromDDL('b int'))
    t.to(T.StructType.fromDDL('a int not null'))
    t.to(T.StructType.fromDDL('c int not null'))
    v.to(T.StructType.fromDDL('s struct<k:int,x:long>, r array<struct<w:string>>, m map<string,long>'))
    spark.sql('SELECT a + :x, :y FROM t', args={'x': 1, 'y': 'text'})
    spark.sql('SELECT ? AS x, element_at(?, 2) AS y FROM t LIMIT ?', args=[1.5, F.array(F.lit(1), F.lit(2)), 1])
    spark.sql('SELECT {u.a} FROM {u}', u=t)
""",
    conf=ANSI,
)
