"""Spares a call the reading of settings that an earlier call has read.

The key holds the type and the value of all that is read, so an entry cannot go stale. A call with
other objects than numbers, strings and containers of them has no key.
"""

import marshal
from typing import Any

from ._settings import Settings, merge_fields, read_settings, refuse_misplaced_fields

_MOST_KEPT = 64
# Later formats also depend on which objects are shared.
_FORMAT = 2

_kept: dict[bytes | None, Settings] = {}


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return _is_plain(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def find_settings(model: Any, options: dict[str, Any]) -> Settings:
    """Returns the settings that are in force in a call with these `options`."""
    sources = options, vars(model.generation_config), model.config.is_encoder_decoder
    try:
        key = marshal.dumps(sources, _FORMAT)
    except ValueError:
        key = None
    if settings := _kept.get(key):
        refuse_misplaced_fields(model.config)
        return settings
    settings = read_settings(merge_fields(model, options))
    # Of an array, the key would hold only the bytes.
    if key and _is_plain(sources):
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        _kept[key] = settings
    return settings
