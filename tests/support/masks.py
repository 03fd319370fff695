"""Masks as people mistype them."""

from hypothesis import strategies as st

ODD_ENTRIES = [
    "",
    " ",
    "-1",
    "-0",
    "+1",
    " 1",
    "1 ",
    "01",
    "1abc",
    "0.1",
    "0-1",
    "0;1",
    '"0"',
    "all",
    "GPU-",
    "9" * 12,
]


def masks_over(uuids):
    whole = st.sampled_from(uuids)
    entries = st.one_of(
        st.integers(0, len(uuids)).map(str),
        st.sampled_from(ODD_ENTRIES),
        whole,
        st.builds(lambda uuid, length: uuid[:length], whole, st.integers(4, 12)),
        st.builds(
            lambda uuid, change: change(uuid), whole, st.sampled_from([str.upper, str.lower, "{} ".format])
        ),
    )
    return st.lists(entries, min_size=1, max_size=4).map(",".join)
