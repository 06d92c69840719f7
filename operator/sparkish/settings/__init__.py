"""Every `spark.*` key that Sparkish supports, with its parser, default and description.

`registry` validates a whole configuration, and the `*_key_rules` modules classify Spark's unsupported keys.
"""
