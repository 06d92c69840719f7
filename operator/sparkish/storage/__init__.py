"""Reads input files and commits output files, on the local disk, on node-local data and in remote stores."""
