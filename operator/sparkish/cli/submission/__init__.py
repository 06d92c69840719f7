"""The steps of `sparkish submit`: build the SparkishApp, stage its files, and create it."""
