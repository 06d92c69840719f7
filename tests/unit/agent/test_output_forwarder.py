"""Forwarding the output of tasks to the driver."""

import os

from sparkish_agent.output_forwarder import OutputForwarder


def test_output_over_the_rate_limit_is_dropped_with_one_notice_and_then_resumes(capfd):
    reader, writer = os.pipe()
    sent_texts, now = [], [0.0]
    forwarder = OutputForwarder(reader, lambda message: sent_texts.append(message.text), lambda: now[0])

    def write_output(data):
        os.write(writer, data)
        forwarder.forward_lines()

    write_output(b"half a ")
    write_output(b"line\n")
    assert sent_texts == ["half a line\n"]
    for _ in range(400):
        write_output(b"x" * 4095 + b"\n")
    assert sum("rate limit" in text for text in sent_texts) == 1
    assert "rate limit" in sent_texts[-1]
    now[0] += 2
    write_output(b"again\n")
    assert sent_texts[-1] == "again\n"
    assert capfd.readouterr().err.count("\n") == 402


def test_flush_forwards_a_last_line_without_a_newline(capfdbinary):
    reader, writer = os.pipe()
    sent_texts = []
    forwarder = OutputForwarder(reader, lambda message: sent_texts.append(message.text), lambda: 0.0)
    data = "line\nunfinished é".encode()
    for fragment in (data[:-1], data[-1:]):
        os.write(writer, fragment)
        forwarder.flush()
    assert "".join(sent_texts) == "line\nunfinished é"
