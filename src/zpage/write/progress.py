"""Tells the caller how far a series of writes got before an error stopped it."""

from zpage.errors import Error, OutcomeUnknown


def append(error: Exception, sentence: str) -> None:
    """Adds to the message of a zpage error. Any other is the caller's own, so it only gains a note."""
    if isinstance(error, Error):
        error.args = (f"{error} {sentence}",)
    else:
        error.add_note(sentence)


def stopped(error: Exception, how_far: str) -> None:
    """For writes in batches, of which the last may have been applied although its reply was lost."""
    unsure = ", and perhaps the batch that was on its way" if isinstance(error, OutcomeUnknown) else ""
    append(error, f"Stopped {how_far}{unsure}.")
