"""The server side of Spark Connect: it converts the client's messages, and runs them in a session."""
