"""Shows mkdocstrings, which reads the source, the docstrings as they are at run time."""

import inspect
import pydoc

import griffe


class SharedText(griffe.Extension):
    def on_class_instance(self, *, cls, **_):
        if cls.docstring and "}\n" in cls.docstring.value:
            cls.docstring.value = inspect.getdoc(pydoc.locate(cls.path))
