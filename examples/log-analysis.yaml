# Summarises web server logs in Common Log Format. Arguments name the logs; without any, it generates a sample.
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: log-analysis
spec:
  source: |
    import re
    import sys
    from operator import add

    from sparkish import SparkContext

    REQUEST_PATTERN = re.compile(r'(\S+) \S+ \S+ \[.+?\] "\S+ (\S+).*?" (\d{3}) ')


    def build_sample_line(n):
        if n % 1000 == 999:
            return "-- log rotated --"
        path = ["/", "/", "/", "/search", "/search", "/cart", "/checkout"][n % 7]
        status = 500 if path == "/checkout" and n % 3 == 0 else 404 if n % 50 == 0 else 200
        return f'192.0.2.{n % 250} - - [01/Mar/2024:12:00:00 +0000] "GET {path} HTTP/1.1" {status} 512'


    with SparkContext() as sc:
        paths = ",".join(sys.argv[1:])
        lines = sc.textFile(paths) if sys.argv[1:] else sc.range(21_000).map(build_sample_line)
        unreadable_count = sc.accumulator(0)

        def parse_line(line):
            if match := REQUEST_PATTERN.match(line):
                yield match[1], match[2], int(match[3])
            else:
                unreadable_count.add(1)

        requests = lines.flatMap(parse_line).cache()
        print(f"{requests.count()} requests, {unreadable_count.value} unreadable lines")
        print(f"{requests.map(lambda request: request[0]).distinct().count()} clients")
        for status, count in sorted(requests.map(lambda request: request[2]).countByValue().items()):
            print(f"status {status}: {count}")
        errors = requests.filter(lambda request: request[2] >= 500).map(lambda request: (request[1], 1))
        for path, count in errors.reduceByKey(add).top(5, key=lambda pair: pair[1]):
            print(f"{count} server errors at {path}")
