"""The driver's runtime: it runs the I/O-free scheduler on a thread, and connects it to jobs and executors.

`driver.Driver` builds these parts in order. Each gets references only to earlier ones:

    ExecutorBackend        starts and stops executors (the `backends` package)
    AgentRegistry          the connections of registered agents
    RpcSchedulerBackend    the scheduler's calls -> messages to agents
    Scheduler              (the `scheduler` package)
    SchedulerEventLoop     offers, listeners and timers; `post_event` is its entry from any thread
    DriverEndpoint         messages from agents -> calls of the scheduler
    JobSubmitter           jobs from the user's threads, and their results
"""
