from harness import DEADLINE

ECHO = r"""
import comm
def opened(channel, _):
    channel.on_msg(lambda m: (print('heard\n', end=''), channel.send(buffers=m['buffers'])))
comm.get_comm_manager().register_target('echo', opened)"""


def test_only_working_features_are_advertised(kernel):
    assert kernel.ask("kernel_info_request")["supported_features"] == []


def test_completion_and_inspection(kernel):
    kernel.run("distinctive = 1")
    completed = kernel.ask("complete_request", code="distinc", cursor_pos=7)
    assert completed["matches"] == ["distinctive"]
    inspected = kernel.ask("inspect_request", code="len", cursor_pos=3)
    assert "number of items" in inspected["data"]["text/plain"]
    assert kernel.run("len?", agent=False).reply["payload"][0]["source"] == "page"


def test_traceback_is_coloured(kernel):
    assert "\x1b[" in kernel.run("1 / 0", agent=False).traceback


def test_input_and_breakpoint(kernel):
    code = "def ask():\n    word = input('Word? ')\n    breakpoint()\n    return word\nask()"
    request = kernel.start(code, agent=False, allow_stdin=True)
    for answer in ("hello", "p word * 2", "continue"):
        kernel.client.get_stdin_msg(timeout=DEADLINE)
        kernel.client.input(answer)
    cell = kernel.finish(request)
    assert "hellohello" in cell.stdout
    assert cell.reply["status"] == "ok"


def test_display_updates(kernel):
    cell = kernel.run("display(1, display_id='d').update(2)", agent=False)
    (update,) = cell.contents("update_display_data")
    assert (update["data"], update["transient"]) == ({"text/plain": "2"}, {"display_id": "d"})


def test_comms_carry_buffers(kernel):
    kernel.run(ECHO, agent=False)
    kernel.send("comm_open", {"comm_id": "c", "target_name": "echo", "data": {}})
    request = kernel.send("comm_msg", {"comm_id": "c", "data": {}}, buffers=[b"\0\xff"])
    _, text, echo = kernel.until_idle(request)
    assert text["content"]["text"] == "heard\n"
    assert [bytes(buffer) for buffer in echo["buffers"]] == [b"\0\xff"]


def test_a_cell_can_await_a_comm(kernel):
    code = """
import comm
answer = asyncio.Future()
comm.get_comm_manager().register_target('ask', lambda _, m: answer.set_result(m['content']['data']))
print('go'); print(await answer)"""
    request = kernel.start(code, agent=False)
    kernel.await_text(request, "go")
    queued = kernel.start("2")
    kernel.send("comm_open", {"comm_id": "a", "target_name": "ask", "data": {"n": 1}})
    assert kernel.finish(request).stdout.strip() == "{'n': 1}"
    assert kernel.finish(queued).result == "2"


def test_a_failure_aborts_only_what_was_queued(kernel):
    code = "while not get_ipython().kernel.shell_stream.backlog(): time.sleep(0.01)\n1 / 0"
    failing, queued = kernel.start(code, agent=False), kernel.start("1", agent=False)
    assert kernel.finish(failing).reply["status"] == "error"
    assert kernel.finish(queued).reply["status"] == "aborted"
    assert kernel.run("2", agent=False).result == "2"
