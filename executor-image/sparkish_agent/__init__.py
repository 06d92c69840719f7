"""The executor: an agent process that talks to the driver and serves blocks, and one worker per task slot."""
