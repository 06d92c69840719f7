"""Rate limiting with a token bucket."""


class TokenBucket:
    """Refills at `rate` tokens per second, up to `burst` tokens. It starts full.

    A caller may consume more tokens than the bucket holds. It must then wait until the balance is zero again.
    """

    def __init__(self, rate: float, burst: float, now: float) -> None:
        self._rate = rate
        self._burst = burst
        self._token_count = burst
        self._updated_at = now

    def get_token_count(self, now: float) -> float:
        """Return the balance at time `now`. It is negative while a caller must wait."""
        return min(self._burst, self._token_count + (now - self._updated_at) * self._rate)

    def consume_tokens(self, token_count: float, now: float) -> float:
        """Consume `token_count` tokens, and return the seconds to wait before consuming more."""
        self._token_count = self.get_token_count(now) - token_count
        self._updated_at = now
        return max(0.0, -self._token_count / self._rate)
