"""What a label's spelling means."""

BENIGN = "benign"
ATTACK = "attack"  # The family of an attack that nobody has named.
UNFAMILIAR = "unfamiliar"  # Stands as the family of traffic that is new rather than known bad.

_BENIGN_WORDS = {"benign", "normal", "0", "0.0", "false"}
_ATTACK_WORDS = {"attack", "1", "1.0", "true"}
_NO_LABEL_WORDS = {"", "-", "(empty)", "background", "unknown", "needmanuallabel", "nan"}


def read_label(value: object) -> str | None:
    """`BENIGN`, an attack family, or None where the value is no label."""
    text = "" if value is None else " ".join(str(value).split()).removesuffix(".")
    word = text.casefold()
    if word in _NO_LABEL_WORDS:
        return None
    if word in _BENIGN_WORDS:
        return BENIGN
    return ATTACK if word in _ATTACK_WORDS else text
