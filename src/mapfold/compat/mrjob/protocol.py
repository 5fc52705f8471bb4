"""`mrjob.protocol`: how a pair is written as a line. A "Value" protocol leaves the key out."""

import ast
import json
import pickle
from typing import Any

from mapfold.compat.mrjob.conveniences import safeeval, to_unicode

# With no attribute or subscript, a line of input can reach nothing but the names that it is given.
_PLAIN_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Call, ast.Name, ast.Load),
    *(ast.UnaryOp, ast.UAdd, ast.USub, ast.BinOp, ast.Add, ast.Sub),
)


class _Codec:
    def _loads(self, value: bytes) -> Any:
        raise NotImplementedError

    def _dumps(self, value: Any) -> bytes:
        raise NotImplementedError


class _KeyCachingProtocol(_Codec):
    """Lines with the same key give the very same object, so that a NaN or an instance equals itself."""

    _last_key: tuple[bytes | None, Any] = None, None

    def read(self, line: bytes) -> tuple[Any, Any]:
        key, value = line.split(b"\t", 1)
        if key != self._last_key[0]:
            self._last_key = key, self._loads(key)
        return self._last_key[1], self._loads(value)

    def write(self, key: Any, value: Any) -> bytes:
        return b"%b\t%b" % (self._dumps(key), self._dumps(value))


class _ValueOnly(_Codec):
    def read(self, line: bytes) -> tuple[None, Any]:
        return None, self._loads(line)

    def write(self, key: Any, value: Any) -> bytes:
        return self._dumps(value)


class _FirstTab(_Codec):
    """Nothing is escaped, and a half that is None is left out."""

    def write(self, key: Any, value: Any) -> bytes:
        return b"\t".join([self._dumps(half) for half in (key, value) if half is not None])

    def read(self, line: bytes) -> tuple[Any, Any]:
        whole = self._loads(line)
        key, tab, value = whole.partition("\t" if isinstance(whole, str) else b"\t")
        return key, value if tab else None


class _Json(_Codec):
    def _loads(self, value: bytes) -> Any:
        return json.loads(value.decode())

    def _dumps(self, value: Any) -> bytes:
        return json.dumps(value).encode()


class _Pickle(_Codec):
    def _loads(self, value: bytes) -> Any:
        return pickle.loads(value.decode("unicode_escape").encode("latin-1"))

    def _dumps(self, value: Any) -> bytes:
        return pickle.dumps(value).decode("latin-1").encode("unicode_escape")


class _Repr(_Codec):
    def _loads(self, value: bytes) -> Any:
        tree = ast.parse(value.decode().lstrip(" \t"), mode="eval")
        for node in ast.walk(tree):
            if not isinstance(node, _PLAIN_SYNTAX):
                raise ValueError(f"{value[:80]!r} is not the repr of plain data")
        return safeeval(compile(tree, "<repr>", "eval"))

    def _dumps(self, value: Any) -> bytes:
        return repr(value).encode()


class _Text(_Codec):
    def _loads(self, value: bytes) -> Any:
        return to_unicode(value)

    def _dumps(self, value: Any) -> bytes:
        return value.encode("utf-8")  # type: ignore[no-any-return]


class _Bytes(_Codec):
    def _loads(self, value: bytes) -> Any:
        return value

    def _dumps(self, value: Any) -> bytes:
        return value  # type: ignore[no-any-return]


class JSONProtocol(_Json, _KeyCachingProtocol): ...


class JSONValueProtocol(_Json, _ValueOnly): ...


class PickleProtocol(_Pickle, _KeyCachingProtocol): ...


class PickleValueProtocol(_Pickle, _ValueOnly): ...


class ReprProtocol(_Repr, _KeyCachingProtocol): ...


class ReprValueProtocol(_Repr, _ValueOnly): ...


class TextProtocol(_Text, _FirstTab): ...


class TextValueProtocol(_Text, _ValueOnly): ...


class BytesProtocol(_Bytes, _FirstTab): ...


class BytesValueProtocol(_Bytes, _ValueOnly): ...


RawProtocol, RawValueProtocol = TextProtocol, TextValueProtocol
# mrjob picks a JSON library by what is installed. Here the bytes are always the standard library's.
StandardJSONProtocol = SimpleJSONProtocol = RapidJSONProtocol = UltraJSONProtocol = JSONProtocol
StandardJSONValueProtocol = SimpleJSONValueProtocol = JSONValueProtocol
RapidJSONValueProtocol = UltraJSONValueProtocol = JSONValueProtocol


def is_json(method: Any) -> bool:
    """Whether it is the `read` or `write` of plain JSONProtocol, whose work can be done in bulk."""
    return type(getattr(method, "__self__", None)) is JSONProtocol
