"""A reply as LangChain content blocks, so that a model can see its plots."""

import base64
from typing import Any

from ._types import Display, Reply

# An image that a provider refuses stays in the history and fails every later turn.
_MAX_IMAGES = 8
_MAX_BASE64_CHARS = 5_000_000
_SIGNATURES = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}


def with_images(reply: Reply) -> str | list[dict[str, Any]]:
    """Give the reply's text followed by its images, or just the text if there are none."""
    pictures = [display for display in reply.displays if display.data.keys() & _SIGNATURES]
    blocks = [block for block in map(_image_block, pictures) if block][:_MAX_IMAGES]
    text = reply.text
    if left_out := len(pictures) - len(blocks):
        why = f"invalid, too large or past the first {_MAX_IMAGES}"
        text += f"\n\n[{left_out} of {len(pictures)} images not shown: {why}.]"
    return [{"type": "text", "text": text}, *blocks] if blocks else text


def _image_block(display: Display) -> dict[str, Any] | None:
    for mime_type, signature in _SIGNATURES.items():
        data = display.data.get(mime_type)
        if not isinstance(data, str) or len(data) > _MAX_BASE64_CHARS:
            continue
        try:
            image = base64.b64decode(data)
        except ValueError:
            continue
        if image.startswith(signature):
            return {
                "type": "image",
                "mime_type": mime_type,
                "base64": base64.b64encode(image).decode(),
            }
    return None
