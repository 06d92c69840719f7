"""The web view: its data, its page, the live server and the static report."""
