"""The record of what each step sent to its model. `layout.py` describes how it is stored."""

from .layout import request_to_dict
from .recorder import RequestLog, RequestRecorder
from .repeats import AlreadyStored

__all__ = ["AlreadyStored", "RequestLog", "RequestRecorder", "request_to_dict"]
