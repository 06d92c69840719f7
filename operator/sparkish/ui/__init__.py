"""The views of an application: console progress, the event log and the web view. `views` opens them."""
