"""The productions for statements other than queries. `statement_parser` selects one by its first words."""
