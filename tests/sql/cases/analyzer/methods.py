"""`DataFrame.na`, `DataFrame.stat`, `describe` and `transpose`."""

from tests.sql.harness import Cases, Table

cases = Cases()
TABLES = {
    "t": Table(
        "i int, f float, d decimal(4,1), s string, b boolean, day date, p struct<x:int>, n long not null",
        (1, 1.5, "1.5", "a", True, "2020-01-01", (1,), 1),
        (None, "nan", None, "2", None, None, (None,), 2),
        (3, None, "3.0", None, False, None, None, 2),
        (None, None, None, None, None, None, None, 9),
    )
}
cases.add_snippets(
    TABLES,
    """
    t.fillna(7)
    t.fillna(7.75, ['I', 'd', 's', 'p.x'])
    t.fillna('z').fillna(True)
    t.fillna({'i': 0, 's': 5, 'f': '2.5'})
    t.na.fill({'day': '1970-01-02'})
    t.fillna(0, 'missing')
    t.select('i', 'i').fillna(0)
    t.dropna()
    t.drop('n').dropna('all')
    t.dropna(thresh=4)
    t.dropna(subset=['f', 'p.x'])
    t.dropna(subset=['missing'])
    t.replace(1, 8)
    t.replace([1.5, 3.0], [None, 0.5], ['f', 'd', 'i'])
    t.replace({'a': '2', '2': None})
    t.replace(True, False)
    t.replace(float('nan'), 0.0, 'f')
    t.describe()
    t.describe('s', 'p.x', 'b')
    t.select('day').describe()
    t.filter('false').describe('i')
    t.drop('f').summary()
    t.drop('f').summary('count_distinct', 'approx_count_distinct', '10%', 'MAX')
    t.summary('median')
    t.crosstab('n', 's')
    [t.cov('i', 'n'), t.corr('i', 'n'), t.limit(1).cov('i', 'n')]
    t.corr('i', 's')
    t.approxQuantile(['f', 'n'], [0.0, 0.5, 1.0], 0.0)
    t.filter('false').approxQuantile('i', [0.5], 0.1)
    t.freqItems(['n', 's']).select(F.sort_array('n_freqItems'), F.sort_array('s_freqItems'))
    t.sampleBy('n', {2: 1.0, 9: 0.0}, 1)
    t.select('s', 'i', 'n').transpose()
    t.select('f', 'i', 'n').filter('n <> 2').transpose('n')
    t.transpose()
""",
)
