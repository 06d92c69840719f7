"""Combinations of DataFrame methods and SQL clauses that jobs commonly use."""

from tests.sql.harness import Cases, Table

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
TABLES = {
    "staff": Table(
        "id int not null, name string, manager int, team string, pay decimal(6,1), tags array<string>",
        (1, "Ann", None, "a", "90.0", ["x", "y"]),
        (2, "Bob", 1, "a", "50.5", []),
        (3, "Cy", 1, "b", None, None),
        (4, None, 3, None, "50.5", ["y"]),
    ),
    "teams": Table("team string, name string, size int", ("a", "Alpha", 2), ("c", "Gamma", None)),
}
cases.add_snippets(
    TABLES,
    """
    staff.join(teams, staff.team == teams.team, 'left').drop(teams.team).drop(teams.name).drop('tags')
    staff.join(teams, 'team', 'right').select(staff.name, teams.name, teams.team, staff.team, 'team')
    staff.join(teams, 'team', 'outer').groupBy(teams.name).agg(F.max(staff.name)).orderBy(teams.name)
    staff.join(teams, 'team').withColumnRenamed('name', 'label').drop('tags')
    staff.join(teams, 'team').withColumn('label', F.coalesce(staff.name, teams.name)).drop('name', 'tags')
    staff.join(teams, 'team').select('name')
    staff.join(teams, 'team').fillna('?').select('id')
    staff.join(teams, 'team').dropDuplicates(['name']).select('id')
    staff.join(teams, ['team', 'name'], 'full').drop('tags')
    staff.join(teams.withColumn('team', F.upper('team')), 'team', 'left').select(staff.id, teams.size)
    staff.join(x := teams.select(teams.team.alias('t'), 'size'), staff['team'].eqNullSafe(x['t'])).select(x['*'])
    staff.alias('s').join(staff.alias('m'), F.expr('s.manager = m.id'), 'left').selectExpr('s.name', 'm.name AS m')
    staff.alias('s').join(teams.alias('t'), 'team').withColumn('k', F.lit(1)).select('s.id', 't.team', 't.*')
    staff.alias('s').withColumnRenamed('id', 'k').select('s.name', 'k').groupBy('s.name').count().select('s.name')
    staff.alias('s').union(staff).select('s.id')
    staff.alias('s').distinct().limit(9).select('s.id')
    staff.join(x := staff.groupBy('team').agg(F.max('pay').alias('m')), (staff.team == x.team) | (staff.pay == x.m))
        .select('id', 'm')
    staff.join(staff.select(F.max('pay').alias('pay')), 'pay').select(staff.pay, staff.id)
    staff.select('id', F.explode_outer('tags')).groupBy('col').agg(F.count('id'), F.countDistinct('id', 'col'))
    staff.groupBy('TEAM').agg(F.col('team'), F.sum('pay').cast('int'), F.round(F.avg('pay'), 1), F.lit('c'))
    staff.groupBy('team').agg(F.count(F.when(staff.pay > 60, 1)), F.max(F.struct('pay', 'name'))['name'])
    staff.groupBy('team').agg(F.expr('count(*)'), F.expr('cast(max(id) as long)'), F.expr('max(id) AS m'))
    staff.groupBy(F.expr('id % 2 AS k'), F.col('team').isNull()).agg(F.sum('pay').alias('p')).where('p > 60')
    staff.groupBy(F.expr('cast(id as long)')).pivot('team').agg(F.max('id').cast('long'), F.min('id'))
    staff.groupBy('team', 'team').count()
    staff.groupBy(F.lit(1), F.lit('all').alias('scope')).count()
    staff.groupBy('team').agg(F.sum('pay').alias('p'), (F.sum('pay') / F.sum(F.sum('pay')).over(Window.partitionBy())))
    staff.groupBy(staff.pay).pivot('manager').agg(F.first('name')).fillna('')
    staff.groupBy('team').pivot('pay').count()
    staff.groupBy('team').pivot('manager', ['1', '3']).sum('pay')
    staff.select([F.count(F.when(F.col(c).isNull(), c)).alias(c) for c in staff.columns])
    staff.select(F.count('*'), F.count(staff['*']), F.count(F.lit(None)), F.count_distinct('*'))
    staff.select(F.struct('*').alias('s')).select('s.*').select(F.to_json(F.struct(F.col('*'))))
    staff.select(F.struct(F.col('ID'), staff.pay.cast('int'), F.col('name').alias('n'), staff.tags[0])).schema.simpleString()
    staff.select(F.array('id', 'manager')[1], F.split('name', 'n').getItem(0), F.lit(None)['a'])
    staff.select('id', F.transform('tags', lambda x: F.concat(x, staff.name)).alias('t'))
    staff.select('id', F.row_number().over(Window.partitionBy(F.lit(1)).orderBy(F.lit(1), 'id')))
    staff.select('id', F.sum('pay').over(Window.partitionBy(staff.team.alias('t')).orderBy(staff.id.desc())))
    staff.withColumn('k', F.monotonically_increasing_id()).select(F.countDistinct('k'))
    staff.select('id').where(F.lit(True)).where('id in (1, 2)').where(~F.col('id').isin([2]))
    staff.select().count()
    staff.selectExpr('0.0000005', '0.000001', '0.0000000', '-0.5', '1e-5', '100000000.0').columns
    staff.select().distinct().union(staff.select()).count()
    staff.limit(0).unionByName(teams, True).dropDuplicates(['team'])
    staff.select('id', F.lit(None).alias('n')).union(teams.select('size', 'name')).exceptAll(teams.select('size', 'team'))
    staff.select(F.col('id').alias('a`b'), F.col('id').alias('c.d')).withColumn('c.d', F.col('`a``b`') + 1).fillna(0)
    staff.select(F.col('id').alias('c.d')).dropDuplicates().withColumnRenamed('c.d', 'e.f')
    staff.sort('team', 'id', ascending=[False, True]).limit(2).select('id')
    staff.sort(F.desc('pay'), F.asc_nulls_last('name')).withColumn('pay', F.lit(0)).first().id
    [f.metadata for f in staff.withMetadata('id', {'k': 1}).groupBy('id').count().union(teams.select('size', 'size'))
        .join(staff, 'id').withColumn('x', F.col('id')).fillna(0, 'count').schema]
""",
    conf=ANSI,
)
cases.add_queries(
    TABLES,
    """
    SELECT team, count(*) AS `count` FROM staff GROUP BY team HAVING `count` > 1 ORDER BY `count` DESC
    SELECT s.team, count(*) FROM staff s GROUP BY team HAVING s.team = 'a' ORDER BY s.team
    SELECT DISTINCT team, count(*) OVER (PARTITION BY team) FROM staff ORDER BY 2, team
    SELECT DISTINCT count(*) FROM staff GROUP BY team ORDER BY count(*)
    SELECT CASE WHEN pay > 60 THEN 'high' ELSE 'low' END, count(*) FROM staff
        GROUP BY CASE WHEN pay > 60 THEN 'high' ELSE 'low' END
    SELECT CAST(pay AS INT) + 1.5, NOT (id > 2), count(*) FROM staff GROUP BY CAST(pay AS INT), id > 2
    SELECT id + manager + 1, concat(concat(name, team), '!'), upper(lower(name)) FROM staff
        GROUP BY id + manager, concat(name, team), lower(name)
    SELECT id * manager + (1 + id) FROM staff GROUP BY manager * id, id + 1
    SELECT max(pay) AS pay FROM staff GROUP BY team HAVING max(pay) > 60
    SELECT team AS t FROM staff GROUP BY t HAVING t IS NOT NULL AND min(id) > 0
    SELECT name AS team, count(*) FROM staff GROUP BY name, team HAVING team = 'a'
    SELECT pay AS id FROM staff WHERE id > 2 ORDER BY id
    SELECT id FROM staff s WHERE pay >= (SELECT avg(pay) FROM staff WHERE team = s.team)
    SELECT id, (SELECT name FROM staff m WHERE m.id = s.manager) FROM staff s
    SELECT id FROM staff WHERE team IN (SELECT team FROM teams WHERE size = id)
    SELECT (SELECT 1), (SELECT id), array((SELECT max(size) FROM teams)) FROM staff
    SELECT id FROM staff WHERE id IN (SELECT concat('1'))
    SELECT staff.* FROM staff JOIN teams USING (team) WHERE teams.size > 0
    SELECT t.* FROM (SELECT id, id + 1, 'c' FROM staff) t WHERE `(id + 1)` > 4
    (SELECT id FROM staff ORDER BY pay DESC, id LIMIT 1) UNION (SELECT size FROM teams) ORDER BY id
    SELECT count(*) FROM staff LATERAL VIEW explode(tags) AS tag WHERE tag = 'y'
""",
    conf=ANSI,
)


@cases.add_program(is_isolated=True, conf=ANSI)
def register_function_with_built_in_name(spark):
    from pyspark.sql import functions

    spark.udf.register("upper", lambda text: "registered")
    frame = spark.sql("SELECT 'a' AS text")
    return frame.select(
        functions.upper("text"),
        functions.expr("upper(text)"),
        functions.expr("session.upper(text) AS registered"),
    )
