"""The Delta format. `deltalake` replays the log and writes checkpoints; our tasks read and write the data."""
