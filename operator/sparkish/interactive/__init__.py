"""The driver's side of `sparkish connect` and `sparkish shell`, in a pod or on the user's machine."""
