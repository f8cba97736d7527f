"""A Griffe extension that turns the docstrings' roles, such as :meth:`gc`, into links."""

import re
from typing import Any

import griffe

ROLE = re.compile(r":(?:meth|func|class|attr):`([\w.]+)`")


class Roles(griffe.Extension):
    def on_object(self, *, obj: griffe.Object, **_more: Any) -> None:
        owner = obj if obj.is_class else obj.parent

        def link(role: re.Match[str]) -> str:
            if owner is None or not owner.is_class or role[1] not in owner.all_members:
                return f"[`{role[1]}`][sortsplit.{role[1]}]"
            if owner.name not in obj.package.members:  # a private base class has no page
                return f"`{role[1]}`"
            return f"[`{role[1]}`][sortsplit.{owner.name}.{role[1]}]"

        if obj.docstring:
            obj.docstring.value = ROLE.sub(link, obj.docstring.value)
