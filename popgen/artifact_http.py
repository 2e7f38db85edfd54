"""The HTTP session behind downloads and uploads."""

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from . import __version__

#: The pauses between retries double from this, and add up to the minute over which Zenodo counts requests.
_RETRIES, _BACKOFF_SECONDS = 6, 1.0


class _Retry(Retry):
    """urllib3 never sends a POST twice, as it may have had its effect. A throttled one has had none."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code == 429 or super().is_retry(method, status_code, has_retry_after)


def session() -> requests.Session:
    """It names popgen, since Zenodo throttles the default agent, and repeats what is safe to repeat."""
    retry = _Retry(
        _RETRIES,
        other=0,
        backoff_factor=_BACKOFF_SECONDS,
        status_forcelist=(500, 502, 503, 504),
        raise_on_status=False,
    )
    made = requests.Session()
    made.headers["User-Agent"] = f"popgen/{__version__}"
    for scheme in ("http://", "https://"):
        made.mount(scheme, HTTPAdapter(max_retries=retry))
    return made
