"""The rules that change what a scan reads."""
