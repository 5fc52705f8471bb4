"""The user's classes work in workers, and their instances come back as the user's own."""

from __future__ import annotations

import abc
import collections
import dataclasses
import datetime
import enum
import functools
import pickle
import typing

import msgspec
import pytest

import mapfold as mf
from mapfold.shipping import dump_value

T = typing.TypeVar("T")
UserId = typing.NewType("UserId", int)
Plain = collections.namedtuple("Plain", "a b", defaults=[2])


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: int
    y: UserId = 0
    tags: tuple = dataclasses.field(default_factory=tuple)

    def is_corner(self):
        return self in CORNERS


class Pair(typing.NamedTuple):
    left: int
    right: int = 1

    def is_unit(self):
        return self == UNIT


CORNERS = {Point(0), Point(9, 9)}
UNIT = Pair(1)


class Planet(enum.Enum):
    EARTH = (5.9, 6.3)
    TERRA = EARTH
    MARS = (0.6, 3.3)

    def __init__(self, mass, radius):
        self.mass = mass

    @classmethod
    def _missing_(cls, value):
        return cls.MARS


class Level(int, enum.Enum):
    def __new__(cls, number, label):
        member = int.__new__(cls, number)
        member._value_ = label
        return member

    LOW = 1, "low"


class Access(enum.IntFlag):
    READ = enum.auto()
    WRITE = enum.auto()


class Colour(enum.StrEnum):
    RED = enum.auto()


class Holiday(datetime.date, enum.Enum):
    NEW_YEAR = 2020, 1, 1


class Shape(abc.ABC):
    kinds: typing.ClassVar[list] = []

    def __init_subclass__(cls, *, label):
        super().__init_subclass__()
        Shape.kinds.append(label)

    @abc.abstractmethod
    def area(self): ...

    def __eq__(self, other):
        return type(self) is type(other) and self.area() == other.area()


class Square(Shape, typing.Generic[T], label="square"):
    def __init__(self, side):
        super().__init__()
        self.__side = side

    @functools.cached_property
    def side(self):
        return self.__side

    def area(self):
        return self.side**2

    @staticmethod
    def corners():
        return 4

    @property
    def kind(self):
        return self.kinds


class Event(msgspec.Struct, frozen=True, rename="camel"):
    user_name: str
    where: Point | None = None
    seen: list = []


class Row(typing.TypedDict):
    a: int


@typing.runtime_checkable
class HasArea(typing.Protocol):
    def area(self): ...


class Counted(type):
    made = 0

    def __init__(cls, *arguments):
        Counted.made += 1


class Thing(metaclass=Counted):
    class Inner(collections.OrderedDict):
        pass


MAKERS = {
    "dataclass": lambda: dataclasses.replace(Point(1), y=2),
    "named tuple": lambda: [Pair(3), Plain(1)],
    "enums": lambda: [Planet.TERRA, Level.LOW, Access.READ | Access.WRITE, Colour.RED, Holiday.NEW_YEAR],
    "abstract": lambda: Square[int](3),
    "struct": lambda: msgspec.json.decode('{"userName": "a", "where": {"x": 1}}', type=Event),
    "nested": lambda: Thing.Inner(a=1),
    "class": lambda: Point,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_instances_cross_a_shuffle_and_come_back(make, workers):
    def reducer(key, values):
        yield values[0] == make() and type(values[0]) is type(make())
        yield values[0]

    same, value = mf.items([0]).map(lambda key: (key, make())).reduce(reducer).collect(workers=workers)
    assert same
    assert (value, type(value)) == (make(), type(make()))


def test_copied_classes_behave_as_the_originals(apply):
    def observe(_):
        with pytest.raises(TypeError, match="abstract"):
            Shape()
        return [
            (
                Point(9, 9).is_corner(),
                hasattr(Point(1), "__dict__"),
                dataclasses.asdict(Point(1)),
                repr(Point(1)),
            ),
            (Pair(1).is_unit(), Pair._make([1, 2])._asdict()),
            (Planet.EARTH.mass, Planet("?").name, [planet.name for planet in Planet], Level("low") + 1),
            (repr(~Access.READ), f"{Colour('red')}", Holiday.NEW_YEAR.year),
            (Square(2).kind, Square.corners(), isinstance(Square(2), HasArea), Row(a=1)),
            (type(Thing).made, msgspec.json.encode(Event("a"))),
        ]

    assert apply(observe) == [observe(0)]


def test_items_of_a_class_that_no_function_names(workers):
    grouped = (
        mf.items([Point(1), Point(2)]).map(lambda point: (0, point)).reduce(lambda _, points: list(points))
    )
    assert grouped.collect(workers=workers, split_size=1) == [Point(1), Point(2)]


def test_a_job_in_this_process_leaves_the_classes_alone():
    before = dict(vars(Square))

    def meddle(_):
        Square.corners = None
        Shape.kinds.clear()

    mf.items([0]).map(meddle).collect(workers=0)
    assert (dict(vars(Square)), Shape.kinds) == (before, ["square"])


def test_a_class_changed_between_steps_is_as_each_step_saw_it(workers):
    class Step:
        size = 0

    def advance(pair):
        yield pair[0] + Step.size, Step() if isinstance(pair[1], Step) else None

    numbers = mf.items([(0, Step()), (1000, Step())])
    for Step.size in (1, 10, 100):
        numbers = numbers.flat_map(advance)
    assert [(n, type(step)) for n, step in numbers.collect(workers=workers)] == [(111, Step), (1111, Step)]


def test_classes_of_one_name_stay_apart(apply):
    first, second = (collections.namedtuple("Row", fields) for fields in ("a", "b c"))
    assert [type(row) for row in apply(lambda _: (first(1), second(2, 3)))[0]] == [first, second]


def test_functions_and_classes_made_in_a_task_are_values_too(workers):
    def mapper(n):
        @dataclasses.dataclass
        class Local:
            point: Point

        yield 0, (Local(Point(n)), lambda: Point(n + 1), {"a": 1}.keys())

    def reducer(key, values):
        return [(local.point, make(), list(keys)) for local, make, keys in values]

    assert mf.items([1]).flat_map(mapper).reduce(reducer).collect(workers=workers) == [
        (Point(1), Point(2), ["a"])
    ]


def test_user_code_can_pickle_its_own_classes():
    assert mf.items([1]).map(lambda n: pickle.loads(pickle.dumps(Point(n)))).collect(workers=1) == [Point(1)]


def test_an_instance_names_its_class_in_a_few_bytes(apply):
    (data,) = apply(lambda _: dump_value(Square(2)))
    assert len(data) < 200
    assert pickle.loads(data) == Square(2)
