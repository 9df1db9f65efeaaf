"""Signal handling: Ctrl-C always interrupts a command, and never its cleanup. Timeouts use the same mechanism."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

INTERRUPT_SIGNALS = (signal.SIGINT, signal.SIGTERM)
RESEND_DELAY_S = 0.05  # lets the finalizer that discarded an interrupt return first
ALARM_INTERVAL_S = 1.0  # the function may catch the first alarm's exception


def install_signal_handlers() -> None:
    """Make SIGINT and SIGTERM raise KeyboardInterrupt, and resend one that Python discards as unraisable."""

    def resend_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):  # in a finalizer, or a callback from C
            timer = threading.Timer(RESEND_DELAY_S, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
            timer.daemon = True
            timer.start()
        else:
            sys.__unraisablehook__(unraisable)

    for signal_number in INTERRUPT_SIGNALS:  # A shell starts background jobs with SIGINT ignored.
        signal.signal(signal_number, signal.default_int_handler)
    sys.unraisablehook = resend_interrupt


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """End the block with KeyboardInterrupt if one was raised in it, even if a library caught that or replaced it."""
    was_interrupted = False

    def handle_interrupt(_signal_number: int, _frame: FrameType | None) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        raise KeyboardInterrupt

    with _restore_handlers_on_exit() as signal_numbers:
        for signal_number in signal_numbers:
            if signal.getsignal(signal_number) is signal.default_int_handler:
                signal.signal(signal_number, handle_interrupt)
        try:
            yield
        finally:
            if was_interrupted:
                raise KeyboardInterrupt from None


def call_with_timeout[Result](timeout_s: float, function: Callable[[], Result]) -> Result:
    """Return `function()`, or raise TimeoutError after `timeout_s` seconds.

    There is no timeout outside the main thread, or if SIGALRM already has a handler.
    """
    has_timed_out = False

    def handle_alarm(_signal_number: int, frame: FrameType | None) -> None:
        nonlocal has_timed_out
        has_timed_out = True
        if frame and frame.f_code is not call_with_timeout.__code__:  # Otherwise `function` has returned.
            raise KeyboardInterrupt  # A retry loop that catches Exception does not catch this.

    if not _is_main_thread() or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        return function()
    signal.signal(signal.SIGALRM, handle_alarm)
    try:
        signal.setitimer(signal.ITIMER_REAL, timeout_s, ALARM_INTERVAL_S)
        return function()
    except BaseException:
        if has_timed_out:
            raise TimeoutError(f"it was not ready after {timeout_s:.0f} s") from None
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


@contextmanager
def ignore_interrupts() -> Iterator[None]:
    """Ignore SIGINT and SIGTERM in the block, so that a second Ctrl-C cannot abort a cleanup."""
    with _restore_handlers_on_exit() as signal_numbers:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_IGN)
        yield


@contextmanager
def _restore_handlers_on_exit() -> Iterator[tuple[signal.Signals, ...]]:
    """Yield the signals whose handlers the block may change (none outside the main thread), then restore those."""
    signal_numbers = INTERRUPT_SIGNALS if _is_main_thread() else ()
    previous_handlers = {signal_number: signal.getsignal(signal_number) for signal_number in signal_numbers}
    try:
        yield signal_numbers
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
