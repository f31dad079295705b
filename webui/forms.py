"""Reads a form's fields, holding them to the same shapes as the API's bodies."""

import msgspec
from flask import request

from spanreel.model.errors import BadInput
from spanreel.model.values import Value


def lines(name: str) -> str:
    """A text area, as it was typed. Browsers send each line feed as CR LF."""
    return request.form.get(name, "").replace("\r\n", "\n")


def typed[T](fields: dict[str, Value], shape: type[T]) -> T:
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        raise BadInput(f"A field of the form is wrong: {error}.") from None
