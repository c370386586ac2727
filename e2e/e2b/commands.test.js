import "./loopback.js";
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Sandbox } from "e2b";
import { NO_TIMER, until } from "./envd.js";

const sandbox = await Sandbox.create({ envs: { OF_SANDBOX: "a", BOTH: "old" }, ...NO_TIMER });
after(() => sandbox.kill());
const { commands, files, pty } = sandbox;
const NO_SUCH_PID = 4_000_000;

test("a command has its cwd and the variables of both", async () => {
  const result = await commands.run("echo $OF_SANDBOX $BOTH é; pwd >&2", {
    cwd: "/tmp",
    envs: { BOTH: "new" },
  });
  assert.deepEqual(result, { exitCode: 0, error: undefined, stdout: "a new é\n", stderr: "/tmp\n" });
});

test("a failure rejects with its code and output", async () => {
  const expected = { name: "CommandExitError", message: "exit status 3", exitCode: 3, stderr: "why\n" };
  await assert.rejects(commands.run("echo why >&2; exit 3"), expected);
});

test("output arrives while the command runs", async () => {
  const heard = [];
  await commands.run("echo first; until [ -e gate ]; do sleep 0.01; done; echo second", {
    onStdout: async (text) => {
      heard.push(text);
      await files.write("gate", "");
    },
  });
  assert.deepEqual(heard, ["first\n", "second\n"]);
});

test("a background command is listed until it is killed", async () => {
  const command = await commands.run("sleep 300", { background: true, envs: { A: "b" } });
  const config = { cmd: "/bin/bash", args: ["-l", "-c", "sleep 300"], envs: { A: "b" }, cwd: "/home/user" };
  assert.deepEqual(await commands.list(), [{ pid: command.pid, ...config }]);
  assert.equal(await commands.kill(command.pid), true);
  await assert.rejects(command.wait(), { exitCode: -1, message: "signal: killed" });
  assert.deepEqual(await commands.list(), []);
  assert.equal(await command.kill(), false);
});

test("stdin, sent and streamed, after a reconnection", async () => {
  const first = await commands.run("cat", { background: true, stdin: true });
  await first.disconnect();
  const command = await (await Sandbox.connect(sandbox.sandboxId)).commands.connect(first.pid);
  await commands.sendStdin(command.pid, "one\n");
  const input = commands.streamInput(command.pid);
  await input.send("two\n");
  await until(() => command.stdout === "one\ntwo\n");
  await input.send(new TextEncoder().encode("three\n"));
  await input.close();
  await command.closeStdin();
  assert.equal((await command.wait()).stdout, "one\ntwo\nthree\n");
});

test("a timeout kills the command", async () => {
  await assert.rejects(commands.run("sleep 300", { timeoutMs: 500 }), { name: "TimeoutError" });
  await until(async () => (await commands.list()).length === 0);
});

test("a terminal", async () => {
  let screen = "";
  const onData = (data) => {
    screen += Buffer.from(data).toString();
  };
  const type = (text) => pty.sendInput(shell.pid, new TextEncoder().encode(text));
  const shell = await pty.create({ cols: 80, rows: 24, onData });
  await type("stty size\n");
  await until(() => screen.includes("24 80"));
  await shell.disconnect();
  await pty.connect(shell.pid, { onData });
  await pty.resize(shell.pid, { cols: 132, rows: 50 });
  await type("stty size\n");
  await until(() => screen.includes("50 132"));
  assert.equal(await pty.kill(shell.pid), true);
});

test("what cannot be honoured is refused", async () => {
  const invalid = (message) => ({ name: "InvalidArgumentError", message });
  await assert.rejects(commands.run("id", { user: "root" }), invalid(/cannot act as "root"/));
  await assert.rejects(
    pty.create({ cols: 1, rows: 1, onData() {}, user: "root" }),
    invalid(/cannot act as "root"/),
  );
  await assert.rejects(commands.run("id", { cwd: "/nowhere" }), invalid(/cwd does not exist/));
  await assert.rejects(commands.run("id", { envs: { "A=B": "" } }), invalid(/"A=B"/));
  const missing = { name: "NotFoundError", message: /no command with the pid 4000000/ };
  await assert.rejects(commands.connect(NO_SUCH_PID), missing);
  await assert.rejects(commands.sendStdin(NO_SUCH_PID, "x"), missing);
  await assert.rejects(commands.streamInput(NO_SUCH_PID).close(), missing);
});
