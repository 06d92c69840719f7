"""The readers and writers of each file format: text, binary and pickle files."""
