"""The delivery of posted events to listeners."""

from types import SimpleNamespace

from sparkish.driver.event_loop import ListenerBus


def test_event_that_cannot_be_built_is_logged_and_the_others_are_delivered(caplog):
    events = []
    bus = ListenerBus([SimpleNamespace(on_events=events.extend)])
    bus.event_factories += [lambda: "first", lambda: 1 / 0, lambda: "second"]
    bus.add_event("scheduled")

    bus.deliver_events()

    assert events == ["first", "second", "scheduled"]
    assert "ZeroDivisionError" in caplog.text
