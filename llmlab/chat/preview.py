"""A request that has not been sent."""

from dataclasses import fields
from typing import Self

from llmlab.chat.display import request_html
from llmlab.protocol import Request


class Preview(Request):
    """A Request that shows its trace and its body in a notebook."""

    @classmethod
    def of(cls, request: Request) -> Self:
        return cls(*(getattr(request, field.name) for field in fields(request)))

    def _repr_html_(self) -> str:
        return request_html(self)
