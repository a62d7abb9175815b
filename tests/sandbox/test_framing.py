import random

import pytest

from ethos_runtime.sandbox import framing


@pytest.mark.parametrize("seed", range(20))
def test_frames_survive_any_split(seed):
    chance = random.Random(seed)
    frames = [
        (chance.randint(1, 9), chance.getrandbits(32), chance.randbytes(chance.randrange(300))) for _ in range(20)
    ]
    stream, reader, read = b"".join(framing.encode(*frame) for frame in frames), framing.FrameReader(), []
    while stream:
        size = chance.randint(1, 200)
        read += reader.feed(stream[:size])
        stream = stream[size:]
    assert read == frames


@pytest.mark.parametrize("header", [(0, 1, 0), (200, 1, 0), (framing.STDOUT, 1, framing.MAX_PAYLOAD + 1)])
def test_a_bad_header_is_refused_before_its_payload_arrives(header):
    with pytest.raises(framing.FrameError):
        framing.FrameReader().feed(framing.HEADER.pack(*header))
