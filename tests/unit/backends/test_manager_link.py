"""How often a driver sends its progress to the cluster manager."""

from unittest.mock import Mock

from sparkish.backends import manager_link
from sparkish.model.usage import AppUsage, RoleUsage
from sparkish.wire import manager


def test_usage_alone_is_sent_every_five_seconds_and_another_change_at_once(monkeypatch):
    thread, channel, sent_times = Mock(), Mock(), []
    monkeypatch.setattr(manager_link, "LoopThread", lambda name: thread)
    link = manager_link.ManagerLink([], Mock(), manager.DriverHello(1, "driver:1"))
    link.handle_message(manager.StartApplication(1))
    link._channel, link.progress = channel, Mock()
    channel.send = lambda progress: sent_times.append(thread.loop.time())

    for now in range(100, 114):
        thread.loop.time.return_value = now
        usage = AppUsage(driver=RoleUsage(used_core_seconds=now))
        link.progress.build_progress.return_value = manager.Progress(tasks_total=int(now >= 107), usage=usage)
        link._send_progress_periodically()

    assert sent_times == [100, 105, 107, 112]
