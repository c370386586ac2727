// Drives a thread's kernel with JupyterLab's own client library: services.js THREAD PROTOCOL
import assert from "node:assert/strict";
import services from "@jupyterlab/services";

const { KernelManager, KernelSpecAPI, ServerConnection } = services;
const [thread, protocol] = process.argv.slice(2);
const { WebSocket } = ServerConnection.makeSettings();
const sockets = [];

const serverSettings = ServerConnection.makeSettings({
  baseUrl: process.env.KERNELBOX_URL,
  wsUrl: process.env.KERNELBOX_URL.replace("http", "ws"),
  token: process.env.KERNELBOX_API_KEY,
  appendToken: true,
  WebSocket: class extends WebSocket {
    constructor(url, offered) {
      super(url, protocol ? offered : []);
      sockets.push(this);
    }
  },
});

const { kernelspecs } = await KernelSpecAPI.getSpecs(serverSettings);
const { name } = Object.values(kernelspecs).find((spec) => spec.display_name === thread);
const manager = new KernelManager({ serverSettings, standby: "never" });
await manager.ready;
const kernel = await manager.startNew({ name });
assert.equal((await kernel.info).language_info.name, "python");
assert.equal(sockets[0].protocol, protocol);

async function run(code, onOutput = () => {}) {
  const future = kernel.requestExecute({ code });
  const outputs = {};
  future.onIOPub = (message) => {
    outputs[message.header.msg_type] ??= [];
    outputs[message.header.msg_type].push(message.content);
    onOutput(message);
  };
  future.onStdin = (request) =>
    kernel.sendInputReply({ status: "ok", value: `${request.content.prompt}Ada` }, request.header);
  return { reply: (await future.done).content, ...outputs };
}
const text = (outputs) => outputs.at(-1).data["text/plain"];
const evaluate = async (code) => text((await run(code)).execute_result);
const onStream = (action) => (message) => message.header.msg_type === "stream" && action();

assert.equal(await evaluate("from_agent"), "42");
assert.equal(await evaluate("input('I am ')"), "'I am Ada'");

const completion = await kernel.requestComplete({ code: "from_ag", cursor_pos: 7 });
assert.deepEqual(completion.content.matches, ["from_agent"]);
const help = await kernel.requestInspect({ code: "len", cursor_pos: 3, detail_level: 0 });
assert.match(help.content.data["text/plain"], /number of items/);

const updated = await run("display('first', display_id=True).update('second')");
assert.equal(text(updated.display_data), "'first'");
assert.equal(text(updated.update_display_data), "'second'");

// A comm as ipywidgets uses one: the kernel opens it, and buffers go both ways.
const bytes = (view) => Buffer.from(view.buffer, view.byteOffset, view.byteLength);
const opened = new Promise((resolve) =>
  kernel.registerCommTarget("jupyter.widget", (...args) => resolve(args)),
);
await run(`import comm
widget = comm.create_comm("jupyter.widget", data={"state": {}}, buffers=[b"\\xff\\x00"])
@widget.on_msg
def reverse(message):
    global value
    value = message["content"]["data"]["value"]
    widget.send({}, buffers=[bytes(buffer)[::-1] for buffer in message["buffers"]])`);
const [widget, opening] = await opened;
assert.deepEqual(opening.buffers.map(bytes), [Buffer.from([255, 0])]);
const buffers = [Uint8Array.from({ length: 3 << 20 }, (_, i) => i % 251), Uint8Array.of(1, 2)];
const echoed = new Promise((resolve) => (widget.onMsg = resolve));
widget.send({ value: 7 }, undefined, buffers);
assert.equal(await evaluate("value"), "7");
const reversed = (await echoed).buffers.map(bytes);
assert.deepEqual(
  reversed.map((buffer, i) => buffer.reverse().equals(buffers[i])),
  [true, true],
);

// The library connects again by itself, and misses nothing.
const cut = sockets.at(-1);
const reconnected = new Promise((resolve) =>
  kernel.connectionStatusChanged.connect((_, status) => status === "connected" && resolve()),
);
const counted = await run(
  // One write a line, so that a message which comes twice repeats whole lines.
  "import time\nfor i in range(20): print(f'{i}\\n', end=''); time.sleep(0.05)",
  onStream(() => cut.terminate()),
);
const lines = counted.stream
  .map((stream) => stream.text)
  .join("")
  .trim()
  .split("\n");
assert.deepEqual([...new Set(lines)].map(Number), [...Array(20).keys()]);
await reconnected;
assert.notEqual(sockets.at(-1), cut);

assert.equal((await run("1/0")).error[0].ename, "ZeroDivisionError");
const spin = "print('in', end='', flush=True); time.sleep(3600)";
assert.equal(
  (
    await run(
      spin,
      onStream(() => kernel.interrupt()),
    )
  ).reply.ename,
  "KeyboardInterrupt",
);

await kernel.restart();
assert.equal(await evaluate("after_restart = 'kept'; 'from_agent' in globals()"), "False");

await manager.refreshRunning();
assert.equal(kernel.isDisposed, false);
await manager.shutdownAll();
process.exit(0); // the library leaves timers running
