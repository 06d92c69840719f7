"""The command's side of `sparkish connect` and `sparkish shell`: starting a session and attaching to it."""
