import pytest

END = 512 << 10


def bundles(cell):
    return [m["content"]["data"] for m in cell.messages if "data" in m["content"]]


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("0", "0"),
        ("''", "''"),
        ("y = 1", None),
        ("1;", None),
        ("1; # quiet", None),
        ("'a;' # ;", "'a;'"),
        ("list(range(99))", str(list(range(99)))),
        (">>> 1 + 1", "2"),
        ("  3", "3"),
    ],
)
def test_results(kernel, code, text):
    assert kernel.run(code).result == text


def test_magics_work_without_their_sign(kernel):
    assert kernel.run("pwd").result == repr(str(kernel.workspace))


@pytest.mark.parametrize(
    "code",
    [
        "'w' * 2**21",
        "\"'\" + '\\n' * 2**20",
        "'\"' + \"'w\" * 2**20",
        "b'\\0' * 2**20",
        "['w' * 2**21]",
    ],
)
def test_a_long_result_keeps_its_ends(kernel, code):
    (result,) = kernel.run(code).contents("execute_result")
    whole = repr(eval(code))
    assert result["data"]["text/plain"] == whole[:END] + whole[-END:]
    assert result["metadata"] == {"kernelbox": {"omitted": len(whole) - 2 * END, "at": END}}


def test_an_oversized_form_is_dropped(kernel):
    kernel.run("from kernelbox_launcher import wire; limit = wire.MAX_MESSAGE_BYTES")
    cell = kernel.run("""
from IPython.display import HTML
wire.MAX_MESSAGE_BYTES = 2**20
try: display(HTML('h' * 2**21))
finally: wire.MAX_MESSAGE_BYTES = limit""")
    (display,) = cell.contents("display_data")
    assert list(display["data"]) == ["text/plain"]
    assert display["metadata"] == {"kernelbox": {"dropped": {"text/html": 2**21}}}


def test_a_large_display_arrives_whole(kernel):
    cell = kernel.run("from IPython.display import HTML; HTML('h' * 3_000_000)")
    assert bundles(cell)[0]["text/html"] == "h" * 3_000_000


def test_a_frame_shows_its_columns_and_has_html_only_for_notebooks(kernel):
    code = "import pandas as pd\npd.DataFrame({f'column{n}': [n] for n in range(30)})"
    (bundle,) = bundles(kernel.run(code))
    assert list(bundle) == ["text/plain"]
    assert bundle["text/plain"].splitlines()[0].split() == [f"column{n}" for n in range(30)]
    assert "text/html" in bundles(kernel.run(code, agent=False))[0]


@pytest.mark.parametrize(
    "code",
    [
        "from matplotlib.figure import Figure; f = Figure(); f.subplots(); f",
        "import matplotlib.pyplot as plt; plt.plot([2, 9, 4]); plt.show()",
        "import matplotlib.pyplot as plt; plt.plot([2, 9, 4])",
        "import matplotlib.pyplot as plt; f, axes = plt.subplots(); f",
        "from PIL import Image; Image.new('RGB', (2, 2))",
    ],
)
def test_an_image_arrives_once(kernel, code):
    images = [(k, v) for b in bundles(kernel.run(code)) for k, v in b.items() if "image" in k]
    assert [(mime, data[:6]) for mime, data in images] == [("image/png", "iVBORw")]


def test_help_is_printed(kernel):
    cell = kernel.run("len?")
    assert "Return the number of items" in cell.stdout
    assert cell.reply["payload"] == []


@pytest.mark.parametrize(("agent", "later_results"), [(True, 1), (False, 51)])
def test_old_results_are_let_go(kernel, agent, later_results):
    kernel.run("import weakref\nclass Big: pass\nbig = Big(); ref = weakref.ref(big)")
    kernel.run("globals().pop('_', None);")  # IPython leaves a `_` of the user's own alone
    kernel.run("big", agent=agent)
    assert kernel.run("del big; assert _ is ref()").result is None
    for number in range(later_results):
        kernel.run(str(number), agent=agent)
    assert kernel.run("ref() is None").result == "True"


@pytest.mark.parametrize(
    "code",
    [
        "asyncio.run(asyncio.sleep(0, 'hi'))",
        "await asyncio.sleep(0, 'hi')",
        "await asyncio.sleep(0); asyncio.run(asyncio.sleep(0, 'hi'))",
        "asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 'hi'))",
        "asyncio.get_event_loop().close(); 'hi'",
        "task = asyncio.create_task(asyncio.sleep(0, 'hi')); await task",
    ],
)
def test_asyncio(kernel, code):
    assert kernel.run(code).result == "'hi'"


def test_tasks_run_between_cells(kernel):
    cell = kernel.run("async def say(): print('ran')\ntask = asyncio.create_task(say())")
    assert kernel.await_text(cell.id, "\n") == "ran\n"


def test_nest_asyncio_does_no_harm(fresh):
    fresh.run("import asyncio, nest_asyncio2; nest_asyncio2.apply()")
    assert fresh.run("asyncio.run(asyncio.sleep(0, 1))").result == "1"
    assert fresh.run("await asyncio.sleep(0.01, 2)").result == "2"
