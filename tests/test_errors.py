import pytest

from basketry.errors import (
    BasketryError,
    DeferredErrors,
    GateError,
    PartialFailureError,
    TemporaryError,
)


def capture_all(*exceptions):
    errors = DeferredErrors()
    for exception in exceptions:
        with errors.capture_errors():
            raise exception
    return errors


def test_distinct_messages_are_raised_together():
    errors = capture_all(GateError("a"), BasketryError("b"), BasketryError("a"))
    with pytest.raises(PartialFailureError, match=r"^a\nb\nfooter$"):
        errors.raise_if_any(footer="footer")


def test_single_error_of_a_complete_failure_keeps_its_type():
    with pytest.raises(GateError):
        capture_all(GateError("a")).raise_if_any(is_partial=False)


def test_temporary_error_is_not_deferred():
    with pytest.raises(TemporaryError):
        capture_all(TemporaryError("The lock is held."))


def test_unexpected_exception_is_raised_but_its_text_is_not_stored():
    errors = capture_all(BasketryError("a"), KeyError("customer 7"))
    assert errors.messages == ["a", "KeyError"]
    with pytest.raises(KeyError):
        errors.raise_if_any()
