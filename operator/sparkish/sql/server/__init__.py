"""The Spark Connect server, which serves unmodified PySpark clients over gRPC."""
