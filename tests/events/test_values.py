"""An event compares, hashes and prints by its class and its fields."""

from attrs import evolve

from ethos_runtime.events import TextDelta, ThinkingDelta, event_from_dict, event_to_dict


def test_an_event_is_a_value():
    event = TextDelta(session="s", turn="t", text="Hi")
    assert {event, event_from_dict(event_to_dict(event))} == {event}
    assert event != evolve(event, text="Ho")
    assert event != ThinkingDelta(**vars(event))
    assert repr(event).startswith("TextDelta(v=1, ")
    assert repr(event).endswith(", text='Hi')")
