import json
import logging

from berth.runtime.settings import JsonFormatter


def test_text_from_users_cannot_pass_for_a_record_or_reach_the_terminal():
    text = 'x\n{"level": "error"}\x1b[2J\u2028'
    line = JsonFormatter().format(logging.makeLogRecord({"msg": text, "error": text}))

    assert line.isprintable()
    assert (json.loads(line)["message"], json.loads(line)["error"]) == (text, text)
