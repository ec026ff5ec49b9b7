"""Checking a window."""

from zoneinfo import ZoneInfo

from marshmallow import ValidationError, fields, validate, validates

from berth.api.schemas.fields import Lenient, choice
from berth.api.window import DAYS

_TIME_OF_DAY = validate.Regexp(r"(([01]\d|2[0-3]):[0-5]\d|24:00)\Z", error="{input!r} is not a time such as 22:30")


class Window(Lenient):
    days = fields.List(choice(*DAYS), validate=validate.Length(min=1, error="must not be empty"))
    start = fields.String(validate=_TIME_OF_DAY)
    end = fields.String(validate=_TIME_OF_DAY)
    zone = fields.String(data_key="timeZone")

    @validates("zone")
    def _is_known(self, value: str, **_: object) -> None:
        try:
            ZoneInfo(value)
        except (KeyError, ValueError, OSError) as error:
            raise ValidationError(f"{value!r} is not a time zone such as Europe/Berlin") from error
