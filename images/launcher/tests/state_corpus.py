"""Kinds of real state. docs/saved-state.md has a row for each.

All the set-ups run in one kernel, so no two may use a name differently. A probe prints, and must
print the same with and without a restore. `lost` is the names that must be reported instead.
"""

# ruff: noqa: E501
from textwrap import dedent
from typing import NamedTuple


class Kind(NamedTuple):
    title: str
    setup: str
    probe: str
    lost: tuple[str, ...] = ()


KINDS: list[Kind] = []


def kept(title, setup, probe):
    KINDS.append(Kind(title, dedent(setup), dedent(probe)))


def lost(title, setup, *names):
    KINDS.append(Kind(title, dedent(setup), "", names))


PRELUDE = """
import abc, collections, dataclasses, datetime, decimal, enum, fractions, functools, inspect, io
import itertools, logging, os, pathlib, random, re, sys, threading, typing, uuid, warnings, weakref
import numpy as np, pandas as pd

def attempt(work):
    try:
        return work()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""

# Data

kept(
    "Numbers, text, bytes and containers",
    r"""
    plain = [None, 10**40, -0.0, float("nan"), 1j, "é\ud800", b"\x95" * 70000, bytearray(b"x")]
    nested = {"a": (1, [2, {3}]), frozenset([1]): range(5), 3: (slice(1), ..., type(None))}
    """,
    "print(ascii(plain[:6]), plain[6].count(0x95), plain[7], nested)",
)
kept(
    "Dates, decimals, paths, UUIDs and patterns",
    """
    values = [datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC), decimal.Decimal("1.10"),
              fractions.Fraction(1, 3), pathlib.Path("a/b"), uuid.UUID(int=5), re.compile("a+", re.I)]
    """,
    "print(values, values[0].tzinfo is datetime.UTC)",
)
kept(
    "`collections` types",
    """
    groups = collections.defaultdict(lambda: [0]); groups["a"].append(1)
    others = collections.Counter("aab"), collections.deque("abc", 3), collections.OrderedDict(z=1)
    """,
    "others[1].append('d'); print(groups['new'], dict(groups), others)",
)
kept(
    "Aliases",
    "first = [1]; second = first; holder = {'x': first}",
    "first.append(2); print(second, holder, second is first)",
)
kept(
    "Cycles",
    "ring = {}; ring['self'] = ring; knot = ([],); knot[0].append(knot)",
    "print(ring['self'] is ring, knot[0][0] is knot)",
)
kept(
    "Linked lists",
    """
    class Link:
        def __init__(self, rest): self.rest = rest
    chain = functools.reduce(lambda rest, _: Link(rest), range(100), None)
    """,
    """
    length = 0
    while chain: chain, length = chain.rest, length + 1
    print(length)
    """,
)
kept(
    "Dict views and mapping proxies",
    """
    import types
    viewed = {"a": 1}; views = viewed.keys(), viewed.items(), types.MappingProxyType(viewed)
    """,
    "viewed['b'] = 2; print(views)",
)
kept(
    "List, range, `map` and `zip` iterators, half read",
    """
    source = [1, 2, 3]; halves = [iter(source), iter(range(4)), map(str, source), zip("abc", source)]
    [next(half) for half in halves]
    """,
    "source.append(4); print([list(half) for half in halves])",
)
kept(
    "`itertools` objects",
    """
    tools = [itertools.count(5), itertools.cycle("abc"), itertools.product("ab", "cd"),
             *itertools.tee([1, 2, 3]), itertools.accumulate([1, 2, 3]), itertools.chain("a", "bc")]
    [next(tool) for tool in tools]
    """,
    "print([list(itertools.islice(tool, 5)) for tool in tools])",
)
kept(
    "`StringIO` and `BytesIO`",
    "text_io = io.StringIO('abc'); text_io.read(1); bytes_io = io.BytesIO(); bytes_io.write(b'x')",
    "bytes_io.write(b'y'); print(text_io.read(), bytes_io.getvalue())",
)
kept(
    "Closed files",
    "with open('closed.txt', 'w') as closed: closed.write('x')",
    "print(closed, closed.closed, attempt(lambda: closed.write('y')))",
)
kept(
    "Exceptions, without their tracebacks",
    """
    class ApiError(OSError):
        def __init__(self, status): super().__init__(f"status {status}"); self.status = status
    errors = [ApiError(404), FileNotFoundError(2, "gone", "a.txt"), KeyError("k")]
    errors[0].__cause__ = errors[2]
    """,
    "print([str(e) for e in errors], errors[0].status, errors[0].__cause__ is errors[2])",
)
kept(
    "Sentinels, a cell's or a library's",
    """
    import configparser
    MINE = object(); marks = [MINE, dataclasses.MISSING, configparser._UNSET, pd.NA, np.ma.masked]
    """,
    """
    wanted = [MINE, dataclasses.MISSING, configparser._UNSET, pd.NA, np.ma.masked]
    print([a is b for a, b in zip(marks, wanted)])
    """,
)
kept(
    "Weak references and weak collections",
    """
    class Target: pass
    target = Target(); weak = weakref.ref(target); dead = weakref.ref(Target())
    weaks = weakref.WeakValueDictionary(a=target), weakref.WeakSet([target])
    """,
    """
    print(weak() is target, dead(), weaks[0]["a"] is target)
    del target
    print(weak(), len(weaks[0]), len(weaks[1]))
    """,
)
kept(
    "`globals()`, `os.environ`, `sys.path` and `sys.stdout`",
    "live = [globals(), os.environ, sys.path, sys.stdout]",
    "print([a is b for a, b in zip(live, [globals(), os.environ, sys.path, sys.stdout])])",
)
kept(
    "Loggers without handlers",
    "log = logging.getLogger('job'); log.setLevel(logging.DEBUG)",
    "print(log, log is logging.getLogger('job'))",
)

# Code

kept(
    "Imports and submodules",
    "import xml.dom.minidom; import os.path as osp; from json import dumps",
    "print(xml.dom.minidom.parseString('<a/>').toxml(), osp is os.path, dumps([1]))",
)
kept(
    "Modules in the workspace",
    r"""
    pathlib.Path("helper.py").write_text(
        "CONFIG = {}\nNOTHING = object()\nclass Box: pass\ndef read(): return CONFIG")
    import helper
    from helper import CONFIG, NOTHING
    CONFIG["k"] = 1; box = helper.Box()
    """,
    "CONFIG['j'] = 2; print(helper.read(), isinstance(box, helper.Box), NOTHING is helper.NOTHING)",
)
kept(
    "Functions and lambdas",
    """
    rate = 2
    def scaled(x: int, seen=[], *, by=1) -> int:
        "Scales."
        global calls
        seen.append(x); calls = len(seen)
        return x * rate * by
    scaled(1); scaled.tag = "t"; twice = lambda x: scaled(x) * 2
    """,
    "rate = 10; print(twice(1), calls, scaled.tag, scaled.__doc__, inspect.signature(scaled))",
)
kept(
    "Functions' source",
    "def broken():\n    return 1 / 0",
    """
    import traceback
    print(inspect.getsource(broken))
    try: broken()
    except ZeroDivisionError as error: print(traceback.format_tb(error.__traceback__)[-1])
    """,
)
kept(
    "Closures that share a variable",
    """
    def make_counter():
        n = 0
        def up():
            nonlocal n; n += 1
        def fact(k): return k * fact(k - 1) if k else n
        return up, fact
    up, fact = make_counter(); up()
    """,
    "up(); print(fact(3))",
)
kept(
    "Decorators",
    """
    import contextlib
    def loud(f):
        @functools.wraps(f)
        def wrapper(*a): return f(*a).upper()
        return wrapper
    @loud
    def greet(name): return "hi " + name
    @contextlib.contextmanager
    def managed(): yield rate
    @functools.singledispatch
    def show(x): return "any"
    show.register(int, lambda x: "int"); show(1); bound = functools.partial(greet, "a")
    """,
    "with managed() as m: print(m == rate, bound(), greet.__name__, show(1), show(''))",
)
kept(
    "`lru_cache` functions",
    """
    @functools.lru_cache(maxsize=50)
    def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
    fib(10)
    """,
    "print(fib(80), fib.cache_parameters(), fib.__name__)",
)
kept(
    "Async and generator functions",
    "async def later(): return 7\ndef counting(): yield from range(3)",
    "print(await later(), list(counting()))",
)
kept(
    "Classes and instances",
    """
    class Animal:
        count = 0
        def __init__(self, name): self.name = name; Animal.count += 1
        def speak(self): return self.name
        @property
        def size(self): return len(self.name)
        @functools.cached_property
        def upper(self): return self.name.upper()
        @classmethod
        def make(cls): return cls("made")
        @staticmethod
        def legs(): return 4
    class Dog(Animal):
        def speak(self): return super().speak() + "!"
    rex = Dog("rex"); speak = rex.speak
    """,
    """
    rex.name = "max"
    print(isinstance(rex, Animal), speak(), rex.size, rex.upper, Dog.make().legs(), Animal.count)
    print([name for name in vars(Animal) if name[0] != "_"], Dog)
    """,
)
kept(
    "Instances of a class that was redefined",
    "class Twice: v = 1\nold = Twice()\nclass Twice: v = 2",
    "print(old.v, isinstance(old, Twice))",
)
kept(
    "`__slots__`",
    "class Slim:\n    __slots__ = ('a', '__b', 'unset')\nslim = Slim(); slim.a = 1; slim._Slim__b = 2",
    "print(slim.a, slim._Slim__b, hasattr(slim, 'unset'), attempt(lambda: setattr(slim, 'c', 1)))",
)
kept(
    "Enums",
    """
    class Color(enum.Enum):
        RED = 1; CRIMSON = 1; BLUE = enum.auto()
        def lower(self): return self.name.lower()
    class Planet(enum.Enum):
        EARTH = (6, 7)
        def __init__(self, mass, radius): self.mass = mass
    class Mode(enum.IntFlag): R = 1; W = 2
    class Word(str, enum.Enum): A = "a"
    chosen = {Color.RED: Mode.R | Mode.W, Word.A: re.I | re.M}
    """,
    """
    print(chosen, list(Color), Color(1) is Color.CRIMSON, Color["BLUE"].lower(), Planet.EARTH.mass)
    print(chosen[Color.RED] is Mode(3), ~Mode.R, Word("a") == "a", attempt(lambda: Color(9)))
    """,
)
kept(
    "Dataclasses",
    """
    @dataclasses.dataclass(frozen=True, order=True, slots=True)
    class Point:
        x: int
        y: int = 0
    @dataclasses.dataclass
    class Route:
        stops: list = dataclasses.field(default_factory=list)
        kind: typing.ClassVar[str] = "bus"
    route = Route([Point(1)]); Point.KNOWN = {Point(1), Point(2)}
    """,
    """
    print(route, Route(), dataclasses.asdict(route), dataclasses.replace(Point(1), y=2))
    print(Point(1) in Point.KNOWN, dataclasses.fields(Point)[0].default is dataclasses.MISSING)
    print(attempt(lambda: setattr(Point(1), "x", 2)))
    """,
)
kept(
    "pydantic models",
    """
    import pydantic
    class Tag(pydantic.BaseModel):
        label: str = pydantic.Field(min_length=1)
    class User(pydantic.BaseModel):
        age: int
        tags: list[Tag] = []
        color: Color = Color.RED
        @pydantic.field_validator("age")
        @classmethod
        def doubled(cls, age): return age * 2
    user = User(age=2, tags=[{"label": "a"}])
    """,
    """
    class Admin(User): level: int = 1
    print(user.model_dump_json(), repr(User(age="3")), User.model_json_schema(), Admin(age=1))
    print(isinstance(user.tags[0], Tag), attempt(lambda: Tag(label="")))
    """,
)
kept(
    "NamedTuples and TypedDicts",
    """
    class Row(typing.NamedTuple):
        id: int
        name: str = "none"
    class Movie(typing.TypedDict, total=False): title: str
    Pair = collections.namedtuple("Pair", "a b"); tuples = Row(1), Pair(1, 2)
    """,
    "print(tuples, tuples[0]._replace(id=2), Pair(3, 4).b, Movie(title='t'), Movie.__optional_keys__)",
)
kept(
    "Abstract classes and protocols",
    """
    class Shape(abc.ABC):
        @abc.abstractmethod
        def area(self): ...
    class Square(Shape):
        def area(self): return 4
    Shape.register(range); square = Square()
    @typing.runtime_checkable
    class HasArea(typing.Protocol):
        def area(self): ...
    """,
    "print(attempt(Shape), isinstance(range(1), Shape), [isinstance(x, HasArea) for x in (square, 1)])",
)
kept(
    "Generics and type variables",
    """
    T = typing.TypeVar("T", bound=int); UserId = typing.NewType("UserId", int)
    class Stack(typing.Generic[T]): pass
    stack = Stack[int](); Alias = dict[str, typing.Optional[Stack[T]]] | None
    """,
    "print(Stack.__parameters__[0] is T, stack.__orig_class__, Stack[str], Alias, UserId(3), UserId)",
)
kept(
    "Metaclasses, descriptors and subclass hooks",
    """
    class Meta(type):
        made = []
        def __init__(cls, name, *rest, **options): Meta.made.append(name)
    class Field:
        def __set_name__(self, owner, name): self.name = name
        def __get__(self, obj, owner): return self.name
    class Plugin(metaclass=Meta):
        known = []
        def __init_subclass__(cls, key): Plugin.known.append(key)
    class Csv(Plugin, key="csv"): column = Field()
    """,
    "class Tsv(Plugin, key='tsv'): pass\nprint(Meta.made, Plugin.known, Csv().column)",
)
kept(
    "Subclasses of built-in types, and proxies",
    """
    class Doubling(dict):
        def __setitem__(self, key, value): super().__setitem__(key, value * 2)
    class Tally(collections.Counter): pass
    class Wrapper:
        def __init__(self, inner): self.inner = inner
        def __getattr__(self, name): return getattr(self.inner, name)
    doubling = Doubling(); doubling["a"] = 1; tally = Tally("aa"); tally.note = "n"
    wrapped = Wrapper("text")
    """,
    "print(doubling, tally, tally.note, wrapped.upper())",
)
kept(
    "Objects with their own `__getstate__`",
    """
    def new_lock(): return threading.Lock()
    class Guarded:
        def __init__(self): self.lock, self.n = new_lock(), 1
        def __getstate__(self): return {"n": self.n}
        def __setstate__(self, state): self.lock, self.n = new_lock(), state["n"]
    guarded = Guarded()
    """,
    "with guarded.lock: print(guarded.n)",
)

# Libraries

kept(
    "numpy arrays",
    """
    frozen = np.arange(20000.0); frozen.flags.writeable = False
    arrays = [np.arange(30000), np.asfortranarray(np.ones((200, 300))), frozen, np.array(5), np.empty(0),
              np.arange(9000).astype("M8[D]"), np.array(["a", "bc"]), np.zeros(9000, "i4,>f8"),
              np.array([[1], None], object), np.ones((30, 40, 50)).transpose(1, 0, 2).copy("K"),
              np.array(["x"], "T"), np.float32(1.5)]
    """,
    "for a in arrays: print(repr(a), a.strides, a.flags.writeable, a.flags.owndata)",
)
kept(
    "numpy views",
    """
    base = np.arange(24000.0); grid = base.reshape(-1, 4); column = grid[::-2, 1]
    windows = np.lib.stride_tricks.sliding_window_view(base, 3)
    words = np.array(["a", "b", None], object); tail = words[1:]
    raw = bytearray(8); over_raw = np.frombuffer(raw, "u1")[2:]
    """,
    """
    column[:] = -1; base[0] = 9; tail[0] = "z"; over_raw[0] = 7
    print(base.sum(), grid[0], windows[0], column.base is base, words, raw)
    """,
)
kept(
    "Masked arrays, matrices and array subclasses",
    """
    class Unit(np.ndarray): pass
    under = np.arange(4.0); masked = np.ma.array(under, mask=[0, 1, 0, 0], fill_value=-1)
    metres = under.view(Unit); metres.unit = "m"; matrix = np.matrix([[1, 2], [3, 4]])
    records = np.rec.fromarrays([[1], [2.0]], names="a,b")
    """,
    "under[0] = 5; print(repr(masked), masked.sum(), metres, metres.unit, matrix * matrix, records.b)",
)
kept(
    "pandas frames, series and indexes",
    """
    df = pd.DataFrame({"n": [1, 2, 3], "s": ["a", None, "a"], "c": pd.Categorical(list("xyx")),
                       "t": pd.date_range("2024", periods=3, tz="UTC"), "i": pd.array([1, None, 3]),
                       "p": pd.period_range("2024", periods=3, freq="M"), "o": [[1], {}, 2]})
    df.attrs["from"] = "test"; df.note = "mine"; same_df = df; multi = df.set_index(["s", "n"])
    grouped = df.groupby("s"); dated = df.set_index("t")["n"]; bins = pd.cut(df.n, 2)
    """,
    """
    print(df, df.dtypes, df.attrs, df.note, same_df is df, multi, grouped.n.sum(), bins)
    print(dated.resample("2D").sum(), dated.index)
    """,
)
kept(
    "pandas objects that share data",
    """
    whole = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}); part = whole["a"]; top = whole[:1]
    cells = np.zeros((2, 2)); over = pd.DataFrame(cells, copy=False)
    keys = pd.Series([1, 2]); index = pd.Index(keys); alone = pd.Series([1, 2]); peek = alone.to_numpy()
    """,
    """
    whole.iloc[0, 0] = 9; top.iloc[0, 1] = 8; cells[0, 0] = 7; keys[0] = 6; alone[0] = 5
    print(whole, part, top, over, index, peek)
    """,
)
kept(
    "Fitted scikit-learn models",
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer
    from sklearn.tree import DecisionTreeClassifier
    X = np.arange(40.0).reshape(20, 2); y = X[:, 0] > 15
    models = [make_pipeline(FunctionTransformer(lambda x: x / 10), LogisticRegression()).fit(X, y),
              DecisionTreeClassifier(random_state=0).fit(X, y)]
    """,
    "print([(m.predict_proba(X[6:9]), m.fit(X, ~y).score(X, y)) for m in models])",
)
kept(
    "scipy sparse matrices",
    "import scipy.sparse; sparse = scipy.sparse.csr_array(np.eye(3)); sparse_data = sparse.data",
    "sparse_data[0] = 5; print((sparse @ sparse).toarray())",
)
kept(
    "matplotlib figures",
    "import matplotlib.pyplot as plt; fig, ax = plt.subplots(); (line,) = ax.plot([1, 3, 2], label='a')",
    """
    import zlib
    line.set_color("red"); ax.legend(); png = io.BytesIO(); fig.savefig(png, format="raw")
    print(ax.figure is fig, zlib.crc32(png.getvalue()), plt.get_fignums())
    """,
)
kept(
    "Pillow images, even unread",
    """
    from PIL import Image
    Image.effect_mandelbrot((400, 400), (-2, -2, 2, 2), 50).save("m.bmp"); image = Image.open("m.bmp")
    """,
    "print(image.size, sum(image.tobytes()))",
)
kept(
    "Random generators",
    "rng = np.random.default_rng(1); rng.random(); own_random = random.Random(2); own_random.random()",
    "print(rng.random(), rng.spawn(1)[0].random(), own_random.random())",
)

# Settings

kept(
    "The global `random` and `numpy.random` states",
    "from random import randint; from numpy.random import rand; random.seed(3); np.random.seed(4)",
    "print(random.random(), randint(0, 10**9), random.random(), rand(), np.random.rand())",
)
kept(
    "Environment variables that cells set or deleted",
    "os.environ['SET_BY_CELL'] = 'é'; del os.environ['GIT_PAGER']",
    "print(os.environ['SET_BY_CELL'], 'GIT_PAGER' in os.environ)",
)
kept(
    "pandas options, numpy print options and rcParams",
    """
    pd.set_option("display.float_format", lambda x: f"{x:.1f}", "display.width", 80)
    np.set_printoptions(precision=4); plt.rcParams["figure.figsize"] = 3, 2
    """,
    "print(pd.Series([1 / 3]), pd.options.display.width, np.ones(1) / 3, plt.rcParams['figure.figsize'])",
)
kept(
    "The decimal context, recursion limit and warning filters",
    """
    decimal.getcontext().prec = 5; sys.setrecursionlimit(4321)
    warnings.filterwarnings("error", "fatal")
    """,
    "print(decimal.Decimal(1) / 3, sys.getrecursionlimit(), attempt(lambda: warnings.warn('fatal')))",
)

# Left out

lost(
    "Generators, and iterators over them",
    "generator = (n for n in range(3)); numbered = enumerate(generator)",
    *("generator", "numbered"),
)
lost("Iterators over a dict or set", "dict_iterator = iter({1: 2})", "dict_iterator")
lost(
    "Open files",
    """
    import csv, gzip
    writing = open("out.txt", "w"); rows = csv.writer(writing); zipped = gzip.open("out.gz", "w")
    """,
    *("writing", "rows", "zipped"),
)
lost(
    "Closures and objects that hold something left out",
    """
    def reader_of(file): return lambda: file.read()
    read = reader_of(open("closed.txt")); bundle = {"data": first, "lock": threading.Lock()}
    """,
    *("read", "bundle"),
)
lost(
    "Temporary files and directories",
    "import tempfile; scratch = tempfile.TemporaryDirectory(dir='.')",
    "scratch",
)
lost("Sockets", "import socket; unbound = socket.socket(socket.AF_UNIX)", "unbound")
lost(
    "Database connections and cursors",
    "import sqlite3; db = sqlite3.connect(':memory:'); cursor = db.cursor()",
    *("db", "cursor"),
)
lost(
    "Threads, locks and queues",
    "import queue; thread = threading.Thread(); lock = threading.RLock(); jobs = queue.Queue()",
    *("thread", "lock", "jobs"),
)
lost(
    "Processes and pipes",
    """
    import multiprocessing, subprocess
    process = subprocess.Popen(["true"]); process.wait(); pipe_ends = multiprocessing.Pipe()
    """,
    *("process", "pipe_ends"),
)
lost("Coroutines and tasks", "import asyncio; task = asyncio.create_task(later())", "task")
lost(
    "Memory maps and `memoryview`",
    "mapped = np.memmap('map.bin', mode='w+', shape=4); memory = memoryview(bytearray(2))",
    *("mapped", "memory"),
)
lost(
    "Views of numpy `StringDType` arrays",
    "strings = np.array(['a', 'b'], 'T'); some_strings = strings[1:]",
    "some_strings",
)
lost(
    "Weak proxies and finalizers",
    "proxy = weakref.proxy(rex); finalizer = weakref.finalize(rex, int)",
    *("proxy", "finalizer"),
)
lost(
    "Loggers with handlers",
    "noisy = logging.getLogger('noisy'); noisy.addHandler(logging.StreamHandler())",
    "noisy",
)
lost(
    "Structures nested very deep (hundreds of levels on Python 3.12, thousands on 3.11)",
    "deep = functools.reduce(lambda rest, _: Link(rest), range(30000), None)",
    "deep",
)
lost("Modules made by hand", "made_up = types.ModuleType('made_up')", "made_up")
lost(
    "`ctypes` structures and pointers",
    "import ctypes\nclass Struct(ctypes.Structure): _fields_ = []\npointer = ctypes.pointer(ctypes.c_int())",
    *("Struct", "pointer"),
)
