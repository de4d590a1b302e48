"""Shortening text, so that a page's size is bounded."""

from collections.abc import Sequence

CHARACTERS = 2400


def clipped(text: str, most: int = CHARACTERS) -> str:
    """The end stays, since the answer is there."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def fair_share(lengths: Sequence[int], room: int) -> int:
    """The limit at which all fit: short texts leave their room to the long ones."""
    for place, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - place)):
            return share
        room -= length
    return max(lengths, default=0)
